"""The search methods: each selects parents and proposes formulas."""
