"""Classification consistency and accuracy."""
