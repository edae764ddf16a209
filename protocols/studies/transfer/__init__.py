"""One claim in several models: which they are, what is read in each, and how they are compared and shown."""
