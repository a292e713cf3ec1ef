"""Classifying a data set under one plan."""
