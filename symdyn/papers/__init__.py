"""The two papers' figures, and the data and networks behind them."""
