"""What is worked out from the gradient of the score: attributions, and the search for subspaces."""
