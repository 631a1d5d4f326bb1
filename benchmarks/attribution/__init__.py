"""`attribute` beside kronfluence and TRAK, against true retraining."""
