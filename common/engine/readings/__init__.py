"""What can be read from a run besides its score."""
