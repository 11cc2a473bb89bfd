"""`simstudy subscores`."""
