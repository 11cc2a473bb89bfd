"""Users' response, item and subscale files, into typed values."""
