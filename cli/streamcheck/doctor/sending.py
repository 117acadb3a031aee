"""Sends one probe and records the reply, even if that is a refusal."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from streamcheck.capture.refusals import is_about_the_request, record_refusal
from streamcheck.capture.remote import RemoteCapture
from streamcheck.capture.server import BAD_REQUEST_STATUSES, RequestRefused, ServedModel, Server
from streamcheck.doctor.bodies import Defaults
from streamcheck.doctor.pacing import PacedServer
from streamcheck.doctor.probes import Probe
from streamcheck.doctor.translation import Fields
from streamcheck.errors import StreamcheckError
from streamcheck.model.model_family import ModelFamily, model_family_in
from streamcheck_parsers.family_table import FamilyTable


@dataclass(frozen=True, eq=False)
class Job:
    probe: Probe
    path: Path
    limit_in_call: int | None = None
    """The token limit that falls inside the call, for the probe that needs one."""
    fix: Fields | None = None

    @property
    def is_non_streamed(self) -> bool:
        """A recording needs a stream, so such a fix is tried on the stream's twin."""
        return bool(self.fix and self.fix.get("stream") is False)


class Sent(NamedTuple):
    defaults: Defaults
    """Those that the server accepted."""
    changes: tuple[str, ...] = ()
    """What the server's refusals made us change in the defaults."""
    error: StreamcheckError | None = None
    refusal_status: int | None = None
    """Set if the error is a refusal of this very request, which is then in the recording."""


@dataclass(kw_only=True)
class Sender:
    server: PacedServer
    model: ServedModel
    families: FamilyTable
    tokenizer: str | None
    server_parser: str | None
    notify: Callable[[str], None]
    stop: threading.Event
    model_families: dict[str, ModelFamily | None] = field(default_factory=dict)

    def send(self, job: Job, defaults: Defaults) -> Sent:
        """Record the job's reply at its path. It may be called from several threads at once."""
        changes: tuple[str, ...] = ()
        while True:
            body = defaults.body(job.probe, job.fix, job.limit_in_call)
            server = self.server.for_request(body)
            try:
                self._capture(server, body, job)
            except RequestRefused as refusal:
                if not is_about_the_request(refusal):
                    return Sent(defaults, changes, refusal)
                is_bad_request = refusal.status in BAD_REQUEST_STATUSES
                other = defaults.after_refusal(refusal.server_message) if is_bad_request else None
                if not other or other[0].body(job.probe, job.fix, job.limit_in_call) == body:
                    self._record_refusal(server, body, refusal, job.path)
                    return Sent(defaults, changes, refusal, refusal.status)
                defaults, changes = other[0], (*changes, other[1])
            except StreamcheckError as error:
                return Sent(defaults, changes, error)
            else:
                return Sent(defaults, changes)

    def _capture(self, server: Server, body: Fields, job: Job) -> None:
        RemoteCapture(
            server=server,
            body=dict(body),
            recorded_model=None,
            model=self.model,
            path=job.path,
            overwrite=True,  # `RecordingFolder` has looked for files that must not be replaced.
            families=self.families,
            model_families=self.model_families,
            tokenizer=self.tokenizer,
            server_parser=self.server_parser,
            record_twin=job.probe.twin_of is not None or job.is_non_streamed,
            show_chunks=lambda *_: None,
            notify=self.notify,
            stop=self.stop,
        ).run()

    def _record_refusal(
        self, server: Server, body: Fields, refusal: RequestRefused, path: Path
    ) -> None:
        family = model_family_in(self.families) or self.model_families.get(self.model.name)
        request = {"model": self.model.name, **body}
        record_refusal(server, request, refusal, path, self.server_parser, family)
