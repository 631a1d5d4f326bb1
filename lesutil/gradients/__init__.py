"""The gradient of each example in a batch, from one backward pass."""
