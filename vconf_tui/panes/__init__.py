"""Panes: each is a function from what the console knows, and a size, to lines."""
