"""The search for a counterexample to a rule. The entry point is `rule_check`.

`identities` states what is tested, `samples` picks the points, `screening` tests them in float64,
`exact` confirms a candidate in mpmath, `parametric` and `parameter_fit` handle `param`, and
`missing_guards` suggests a guard.
"""
