"""Fixed points, their eigenvalues and the critical learning rate."""
