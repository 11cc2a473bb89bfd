"""A draft of a study's method section, from its folder alone."""
