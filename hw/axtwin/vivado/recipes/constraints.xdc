# The design has no pins of its own, and the processing system declares its one clock.
# This margin covers the board's PLL, whose frequency may round slightly above the constrained one.
set_clock_uncertainty -setup 0.050 [get_clocks]
