"""Who is in the study: demographics, pooling, selection, and the matrices and models that belong to it."""
