"""Removing motion and other nuisance signals from parcel series, in XCP-D's order."""
