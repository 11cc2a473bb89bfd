"""Running a task."""
