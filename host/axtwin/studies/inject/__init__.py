"""Campaigns of faults in stored parameters."""
