"""Finds a server's binary, and runs a private instance of it on loopback."""

import os
import shutil
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx

from streamcheck.engines.child_process import ChildProcess
from streamcheck.engines.specs import EngineName
from streamcheck.sources.files import user_path
from streamcheck_parsers.boundary import Unreplayable

_START_SECONDS = 60
_REPLY_SECONDS = 120
_INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "SYSTEMROOT", "TMPDIR")
"""No other is passed on, since it could name the user's own models, port or key."""


def find_binary(name: EngineName, program: str) -> Path:
    """`name.where` may be the binary or a folder with it. Otherwise the PATH is searched."""
    where = user_path(name.where)
    if not name.where or (is_version(name.where) and not os.path.lexists(where)):
        found = shutil.which(program)
        problem = f"{program} is not on the PATH: install it, or name it as {name.engine}@PATH"
    else:
        folders = os.pathsep.join(map(str, (where, where / "bin", where / "build" / "bin")))
        found = shutil.which(where.absolute()) or shutil.which(program, path=folders)
        problem = f"there is no {program} at {name.where}: name the program or its folder"
    if not found:
        raise Unreplayable(problem)
    return Path(found).resolve()


def is_version(where: str) -> bool:
    return where.replace(".", "").removeprefix("b").isdecimal()


class PrivateServer:
    """One instance at a time, on a port that was free. Its files are all in `folder`."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="streamcheck-")
        self.folder = Path(self._folder.name)
        self.port = 0
        self._process: ChildProcess | None = None
        # A connection that is kept open may be closed by the server just as it is used again.
        self._client = httpx.Client(
            trust_env=False, timeout=_REPLY_SECONDS, headers={"Connection": "close"}
        )

    @property
    def is_running(self) -> bool:
        return bool(self._process and self._process.alive)

    def start(self, command: Sequence[str], variables: Mapping[str, str], ready_path: str) -> None:
        """Replace any earlier instance, and wait until it is up. A variable can have `{port}`."""
        self.stop()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        environment = {
            name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ
        }
        environment |= {"HOME": str(self.folder), "USERPROFILE": str(self.folder)}
        environment |= {k: v.replace("{port}", str(self.port)) for k, v in variables.items()}
        with (self.folder / "log").open("wb") as log:
            try:
                self._process = ChildProcess(command, stderr=log, stdout=log, env=environment)
            except OSError as error:
                raise Unreplayable(f"cannot run {command[0]}: {error.strerror}") from error
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers(ready_path):
            if not self.is_running or time.monotonic() > deadline:
                raise Unreplayable(f"the server did not start: {self._last_complaint()}")
            time.sleep(0.02)

    def request(
        self, path: str, body: object = None, content: bytes | None = None
    ) -> httpx.Response:
        """Send a POST if there is a body or content, and otherwise a GET."""
        method = "GET" if body is None and content is None else "POST"
        url = f"http://127.0.0.1:{self.port}{path}"
        try:
            return self._client.request(method, url, json=body, content=content)
        except httpx.HTTPError as error:
            self.stop()
            hangs = isinstance(error, httpx.TimeoutException)
            reason = "it hangs" if hangs else self._last_complaint()
            raise Unreplayable(f"the server did not answer: {reason}") from error

    def json(self, path: str, body: object = None) -> Any:
        from streamcheck.wire import error_message

        response = self.request(path, body)
        if not response.is_success:
            raise Unreplayable(f"the server refused the request: {error_message(response.content)}")
        return response.json()

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process = None

    def close(self) -> None:
        self.stop()
        self._client.close()
        self._folder.cleanup()

    def _answers(self, path: str) -> bool:
        try:
            return self._client.get(f"http://127.0.0.1:{self.port}{path}").is_success
        except httpx.HTTPError:
            return False

    def _last_complaint(self) -> str:
        lines = (self.folder / "log").read_text(errors="replace").splitlines()
        errors = [line for line in lines if "error" in line.lower()]
        return (errors or lines or ["it printed nothing"])[0 if errors else -1].strip()[:300]
