"""The harmonizers, and the study design and storage that they share."""
