"""The error for a failure that is not the fault of the input."""


class SearchError(RuntimeError):
    """A search, or a step after it, failed. The message gives the cause and what to do, so no traceback is needed."""
