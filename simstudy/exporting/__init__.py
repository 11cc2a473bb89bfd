"""`export`: a step's data sets as files for other software."""
