"""Confidence intervals, confusion counts and Pareto fronts."""
