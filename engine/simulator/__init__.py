"""A simulated host, built from mechanisms."""
