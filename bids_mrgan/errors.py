"""Failures that the user can act on. Each carries its BEP027 exit code.

A message names the file or value, the cause and the way out.
"""


class AppError(Exception):
    """A failure that is reported as one message, without a traceback."""

    exit_code = 1


class InvalidDatasetError(AppError):
    """The input folder is not a dataset that can be read."""

    exit_code = 16


class UnknownLevelError(AppError):
    """The analysis level is neither participant nor group."""

    exit_code = 17


class NoMatchError(AppError):
    """The filters match no file."""

    exit_code = 18


class UsageError(AppError, ValueError):
    """An option or argument is wrong."""

    exit_code = 64


class DataError(AppError, ValueError):
    """The content of an input is wrong."""

    exit_code = 65


class MissingInputError(AppError):
    """An input is absent or unreadable."""

    exit_code = 66


class OutputError(AppError):
    """The output cannot be created."""

    exit_code = 73


class TemporaryError(AppError):
    """The same command should work if it is run again."""

    exit_code = 75
