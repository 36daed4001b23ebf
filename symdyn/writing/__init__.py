"""What goes into a paper: a model's LaTeX, its figure against SGD, and its appendix."""
