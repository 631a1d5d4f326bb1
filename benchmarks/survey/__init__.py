"""Every feature, timed beside the plain way, at a small size and with one thing at a time ten times as large."""
