"""Meters, the power model and attribution to VMs."""
