"""Every row's effect, predicted from ten trainings. `attribute.py` is the place to start."""
