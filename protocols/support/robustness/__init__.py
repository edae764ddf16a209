"""The choices that an analyst could as well have made, and how their answers are set against the default's."""
