"""Weights in a memory with bit errors."""
