"""Reads matrix.yaml into typed objects, with errors that name the line and column."""
