"""Ways to reach a running controller: its Unix socket and its Prometheus endpoint."""
