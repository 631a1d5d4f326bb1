"""One module a chapter: its comparison with the paper, and the figures that only it draws."""
