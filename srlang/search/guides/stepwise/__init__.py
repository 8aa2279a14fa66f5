"""Stepwise regression on formulas, for measured tables. Start reading at `regression`."""
