"""Compares the shared libraries and the headers of two installs."""
