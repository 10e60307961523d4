"""The group level: its steps and their graph."""
