"""Compiled routines whose source is copied into the generated modules that call them."""
