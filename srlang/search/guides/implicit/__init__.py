"""The guide that finds an exact relation between the inputs and the target, and solves it."""
