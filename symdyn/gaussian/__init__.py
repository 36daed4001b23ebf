"""Averages over normal variables and their derivatives. Nothing here knows a model."""
