"""Fault injection and propagation on a fault graph, and the counting of outcomes."""
