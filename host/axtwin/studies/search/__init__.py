"""The search for the lowest-energy multiplier for each layer, within a loss of accuracy."""
