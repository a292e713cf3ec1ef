"""A bit-exact comparison of the hardware with the golden model."""
