"""A multilayer perceptron, trained online on two groups."""
