"""Code that is too long for its script, or that a few scripts share. These modules are no public interface."""
