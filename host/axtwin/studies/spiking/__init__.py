"""Neuron failures in a spiking network, from chip variation to missed patterns."""
