"""`what_if`: whether a change to the training rows helps, by training with it and without it."""
