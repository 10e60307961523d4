"""The two commands: `bids_mrgan`, the BIDS App, and `mrgan`, its tools."""
