"""`simstudy consistency`."""
