"""The search engine: one shared evaluator, and a proposal policy for each method."""
