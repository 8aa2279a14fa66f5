"""Displays, plots, the notebook's widgets and the command line."""
