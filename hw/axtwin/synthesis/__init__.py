"""Configuration of the accelerator, its export as Verilog or C++, and its resource counts."""
