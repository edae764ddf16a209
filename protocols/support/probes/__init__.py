"""Items for the linguistic probes, and how the circuit alone is scored on them."""
