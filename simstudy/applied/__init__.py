"""The papers' methods on a user's own data: from files or frames to results and reports."""
