EXIT_BUG = 70
"""The exit code for a bug in streamcheck itself. It is `EX_SOFTWARE` in sysexits.h."""


class StreamcheckError(Exception):
    """streamcheck cannot do what was asked, because a file is unreadable, for example.

    The message is one line that names the cause. A fault in a reply is a finding, not this error.
    """
