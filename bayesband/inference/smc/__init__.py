"""Sequential Monte Carlo: weighted particles, tempered and moved when their weights grow uneven."""
