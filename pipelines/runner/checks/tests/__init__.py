"""Finds out which tests ran, and how each ended."""
