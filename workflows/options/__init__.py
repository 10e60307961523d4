"""The options of the BIDS App, and the settings that they stand for."""
