"""`report`: a result as one HTML page, in plain words, with no script and nothing to fetch."""
