"""The stored results and plans of runs, and what follows from them: coverage and the verdict."""
