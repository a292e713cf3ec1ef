"""Sizes, registers and instructions, defined once for the gateware, the driver and the docs."""
