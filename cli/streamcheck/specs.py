"""Turns the specs of `--parser` and `--server-parser` into what they name."""

from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import Candidate
from streamcheck.model.stream import Stream
from streamcheck_parsers.reference.parser import ReferenceParser
from streamcheck_parsers.setups import Setup, SpecError, resolve


def setup_of(spec: str) -> Setup:
    try:
        return resolve(spec)
    except SpecError as error:
        raise StreamcheckError(str(error)) from error


def candidate_of(spec: str) -> Candidate:
    setup = setup_of(spec)
    return Candidate(setup.name, ReferenceParser(setup), setup)


def recorded_setup(stream: Stream) -> Setup | None:
    """Return the set-up that the capture was told of. None leaves it to be inferred."""
    try:
        return resolve(stream.server_parser) if stream.server_parser else None
    except SpecError:  # A later release may have recorded a family that this one lacks.
        return None
