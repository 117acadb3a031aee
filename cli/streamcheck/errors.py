class StreamcheckError(Exception):
    """The job cannot be done. The message is one line that names the cause."""
