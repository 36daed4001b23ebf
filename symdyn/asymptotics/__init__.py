"""Matched asymptotic expansions: finding the layers of a system, solving and joining them."""
