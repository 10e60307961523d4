"""Who is in the study: pooling, selection, and the matrices and models that belong to it."""
