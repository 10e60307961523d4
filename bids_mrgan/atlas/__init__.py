"""Parcellations: their tables, files and placement on each kind of image."""
