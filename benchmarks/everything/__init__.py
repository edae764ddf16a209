"""Times the review, discovery and every metric, at each level and on both back ends, and prints the worst first."""
