"""The algorithm itself, run again without each row."""
