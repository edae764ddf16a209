"""How latents are read and written: neurons, and the dictionaries and transcoders that are loaded from files."""
