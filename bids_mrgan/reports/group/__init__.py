"""The group report."""
