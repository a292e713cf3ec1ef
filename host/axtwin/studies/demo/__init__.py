"""An assessment of the bundled network, checked on the simulated RTL."""
