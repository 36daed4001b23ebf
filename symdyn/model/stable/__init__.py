"""Formulas rewritten so that floating point keeps their digits. `rewriting` is the way in."""
