"""Performance measures, and their assembly into datasets."""
