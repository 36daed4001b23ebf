"""Two-layer networks on the sphere with a one-dimensional target, and their mean field."""
