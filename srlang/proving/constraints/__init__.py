"""The constraint prover.

Start reading at `prover` (the Python interface) and `claims` (the steps of a proof).
docs/proofs.md states what a proof guarantees.
"""
