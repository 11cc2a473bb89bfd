"""Check a finished study, and pack it for others to check."""
