"""Stuck and varying cells of ReRAM crossbars."""
