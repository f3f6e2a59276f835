"""Finds the `#if` branches that a run did not compile, for `untested`."""
