"""Growth charts: the distribution of each measure at each age, and where one scan lies in it."""
