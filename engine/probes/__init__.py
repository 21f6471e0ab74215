"""Throughput and response time of applications."""
