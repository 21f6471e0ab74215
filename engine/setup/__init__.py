"""Getting started on a host: a first profile, a check-up and a reference throughput."""
