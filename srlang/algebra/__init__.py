"""The floating-point normal form of formulas. It depends on no data set and on no `Model`.

`reading` converts an `Expr` to the `Sum` of `normal_form`, `arranging` selects the equivalent `Sum`
of lowest `cost`, and `writing` converts that back. The prover has its own, exact algebra.
"""
