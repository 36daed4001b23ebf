"""How a quantity approaches its limit as t grows."""
