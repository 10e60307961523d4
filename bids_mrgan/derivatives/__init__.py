"""The files of an output folder: their names, formats and sidecars."""
