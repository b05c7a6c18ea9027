"""Models that are more than one call of one graph. A task splits such a model into graphs and state, and checks it."""
