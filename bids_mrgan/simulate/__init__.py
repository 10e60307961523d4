"""A simulated multi-site infant study, for the demo and for tests."""
