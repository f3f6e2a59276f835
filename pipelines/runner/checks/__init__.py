"""The checks on a run. Each takes what a command left, and gives findings or raises."""
