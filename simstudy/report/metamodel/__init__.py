"""A regression of a measure on the factors: its formula, its arithmetic, and its table."""
