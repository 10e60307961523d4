"""The participant level: from preprocessed runs to one matrix a scan."""
