"""`Loop`: a training script measured as it is, on a Dataset in which other rows stand in for the removed ones."""
