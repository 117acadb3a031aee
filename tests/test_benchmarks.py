"""The benchmarks are not run here. This only checks that they cannot time a failure."""

import pytest

from benchmarks.figures import python
from benchmarks.long_stream import long_events


@pytest.mark.parametrize(
    "code", ["1 / 0", "raise SystemExit(1)", "import sys; sys.stderr.write('x')"]
)
def test_a_command_that_fails_is_not_timed(code):
    with pytest.raises(AssertionError, match="exited with"):
        python("-c", code)


def test_a_command_that_succeeds_is_timed():
    assert python("-c", "print('ok')").megabytes > 1


def test_no_two_events_of_the_long_stream_are_the_same():
    events = list(long_events(2000))
    assert len(set(events)) == len(events) == 2001  # The last is [DONE].
