"""Renders a chat template in a process of its own, which is killed if it takes too long.

A template is a program from a stranger. Jinja's sandbox keeps it from reaching Python's objects,
but not from looping for ever or filling the memory, and only another process can be stopped then.
"""

import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from streamcheck.errors import StreamcheckError
from streamcheck.learning.template import ChatTemplate, Conversation, Render, Rendered
from streamcheck.model.wording import shorten

TIME_LIMIT_SECONDS = 10.0
"""For all the conversations together. A real template needs a fiftieth of it."""
ASSUMED_EOS_TOKEN = "</s>"
PROGRAM = Path(__file__).with_name("sandbox_process.py")


@contextmanager
def sandboxed(template: ChatTemplate, seconds: float = TIME_LIMIT_SECONDS) -> Iterator[Render]:
    """Raises StreamcheckError if the template is not valid Jinja, or goes past a limit."""
    process = subprocess.Popen(
        [sys.executable, "-P", PROGRAM, str(seconds)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    timed_out = threading.Event()

    def end_process() -> None:
        timed_out.set()
        process.kill()

    def ask(question: object) -> Any:
        assert process.stdin
        assert process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(question).encode() + b"\n")
            process.stdin.flush()
        if (line := process.stdout.readline()).endswith(b"\n"):
            answer = json.loads(line)
            if "fatal" in answer:
                raise StreamcheckError(shorten(answer["fatal"], 300))
            return answer
        if timed_out.is_set():
            raise StreamcheckError(f"the chat template was stopped after {seconds:g} s")
        raise StreamcheckError("the process that renders the chat template died")

    deadline = threading.Timer(seconds, end_process)
    deadline.daemon = True
    deadline.start()
    try:
        tokens = {
            "bos_token": template.bos_token or "",
            "eos_token": template.eos_token or ASSUMED_EOS_TOKEN,
        }
        ask({"source": template.text, "variables": tokens})

        def render(conversation: Conversation) -> Rendered:
            return Rendered(**ask(conversation._asdict()))

        yield render
    finally:
        deadline.cancel()
        process.kill()
        with suppress(BrokenPipeError), process:  # This closes the pipes, and waits.
            pass
