"""`init`, which writes and repairs a first matrix.yaml, and `doctor`, which checks the machine."""
