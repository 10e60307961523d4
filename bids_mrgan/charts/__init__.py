"""Growth charts: the distribution of each measure at each age, and where one scan lies in it."""

CHART_FILE = "chart.safetensors"  # here, for those who look for it without loading NumPy
