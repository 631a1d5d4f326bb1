"""The last linear layer, refitted without each row, or estimates of that."""
