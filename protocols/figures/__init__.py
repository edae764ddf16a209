"""The figures that metrics declare. Each function is given a stored result and its group, and yields plots."""
