"""Applications that load their own models. Each is run by the script of its name in `protocols`."""
