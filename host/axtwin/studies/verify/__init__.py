"""The cocotb regression, for one configuration or for the user's own Verilog."""
