"""Numbers from a job's output, and their comparison with those of the base commit."""
