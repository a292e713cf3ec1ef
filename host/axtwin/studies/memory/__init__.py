"""Bit errors in the memory that holds the weights, under each protection."""
