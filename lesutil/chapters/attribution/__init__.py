"""The chapter that asks whether a real network is locally elastic."""
