"""cocotb test modules: one for each block, and `accelerator` and `networks` for the top level."""
