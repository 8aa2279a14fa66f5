"""What a fit minimises (`Objective`, `ParameterPrior`), and the optimiser that takes them."""
