"""Proofs about systems of differential equations. Start reading at `verdicts.py`."""
