"""Finding preprocessed runs, and reading each kind as parcel series."""
