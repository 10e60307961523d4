"""Each scan's site, age and other traits, from the tables that people keep."""
