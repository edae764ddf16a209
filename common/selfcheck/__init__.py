"""Sets our patches, gradients and responses against plain PyTorch hooks, on the user's own model and device."""
