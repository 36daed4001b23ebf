"""Real online SGD on a declared problem. Nothing here knows the theory."""
