"""The constraint prover and the rule checker."""
