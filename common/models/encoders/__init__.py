"""Classifiers of texts and images, and masked language models, with hooks on their own modules."""
