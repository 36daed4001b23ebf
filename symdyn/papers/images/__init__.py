"""Image data sets, and features of their images."""
