"""`simstudy fit`."""
