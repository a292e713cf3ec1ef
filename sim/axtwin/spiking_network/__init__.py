"""A spiking network that learns patterns, and models of chips on which its neurons fail."""
