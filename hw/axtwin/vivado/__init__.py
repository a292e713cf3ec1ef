"""The Vivado project, and its batch build."""
