"""Draws results as figures."""
