"""Screens: which panes show, and what the keys do."""
