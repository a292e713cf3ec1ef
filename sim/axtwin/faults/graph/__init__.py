"""The fault graph: a network as a list of steps, built from a torch module, a file or an int8 network."""
