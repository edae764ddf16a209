"""The arithmetic of a model: its products, their precision, and the device and memory that they take."""
