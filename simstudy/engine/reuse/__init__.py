"""Whether stored results still hold."""
