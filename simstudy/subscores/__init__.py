"""Subscore flags and value-added ratios."""
