"""Testing a theory against SGD, and hand-derived equations against the derived ones."""
