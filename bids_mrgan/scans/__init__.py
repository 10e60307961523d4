"""The participant level's work on one scan: from its runs to its matrix and its record."""
