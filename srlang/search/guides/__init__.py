"""Guides: algorithms that infer structure from the data and propose whole formulas."""
