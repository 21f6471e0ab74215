"""Judges agents on simulated hosts, with full knowledge of the simulator."""
