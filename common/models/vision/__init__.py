"""How images reach a model: through its own processor, and in a decoder through its own vision tower."""
