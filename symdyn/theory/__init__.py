"""From a declared problem to its equations."""
