"""Which runs to ask for, and what they say. `stages.py` is the place to start."""
