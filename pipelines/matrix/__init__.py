"""Expands a config into cells, and cells into a plan. Pure: no engine, no git, no GitHub."""
