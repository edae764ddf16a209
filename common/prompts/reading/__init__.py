"""Reads users' prompts, from files and from memory."""
