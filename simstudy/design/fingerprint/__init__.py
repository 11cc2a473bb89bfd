"""What a result depends on in the user's code and data."""
