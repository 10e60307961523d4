"""The numbers behind the group report."""
