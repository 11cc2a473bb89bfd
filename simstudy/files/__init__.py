"""Users' response, item and subscale files, read into typed values."""
