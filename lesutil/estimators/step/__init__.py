"""One step of SGD on each row."""
