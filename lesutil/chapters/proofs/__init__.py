"""What the chapters on the theory show: checks, tables and figures."""
