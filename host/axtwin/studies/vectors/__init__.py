"""One layer's test vectors, for a Verilog testbench."""
