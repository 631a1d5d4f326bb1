"""A table of the user's own: its file, the kinds of its columns, and what is to be learnt from it."""
