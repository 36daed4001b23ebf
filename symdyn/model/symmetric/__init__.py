"""A learning problem whose units are exchangeable, held in a few numbers at any width."""
