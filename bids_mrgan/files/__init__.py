"""Reading and writing any file: whole or not at all, and with errors that name it."""
