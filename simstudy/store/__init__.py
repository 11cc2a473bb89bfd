"""Immutable Parquet segments, the manifest and provenance."""
