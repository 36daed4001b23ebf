"""Learning curves of a linear head under online SGD, from data or from a spectrum."""
