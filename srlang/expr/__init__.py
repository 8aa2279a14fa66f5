"""Expressions: the operator table, trees, flat tapes, derivatives and printing."""
