"""Differential equations: measured trajectories, their integrator, and systems fitted to them."""
