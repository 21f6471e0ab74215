"""Agents: observations in, proposals out, no I/O."""
