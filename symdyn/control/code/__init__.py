"""Source that is copied into generated modules."""
