"""Reads a parser spec: `[ENGINE[@VERSION|@PATH]:]REASONING[+TOOL]`, `hf` or `FILE.py:CLASS`."""

from pathlib import Path
from typing import NamedTuple

from streamcheck.errors import StreamcheckError
from streamcheck.model.stream import Stream
from streamcheck.sources.files import user_path
from streamcheck_parsers.setups import NONE, Setup, SpecError, resolve, suggest

PACKAGES = {"vllm": "vllm", "sglang": "sglang", "hf": "transformers"}


class EngineName(NamedTuple):
    engine: str
    where: str = ""
    """A version, a path, or nothing for the active environment."""


class EngineSpec(NamedTuple):
    name: EngineName
    parsers: str


class UserSpec(NamedTuple):
    path: Path
    class_name: str


def read_spec(spec: str) -> Setup | EngineSpec | UserSpec:
    spec = spec.strip()
    if ".py:" in spec:
        path, _, class_name = spec.rpartition(":")
        return UserSpec(user_path(path), class_name)
    if spec.endswith(".py"):
        raise StreamcheckError(f"name the class too, as in {spec}:MyParser")
    head = spec.partition("@")[0]
    if head == "hf":
        return EngineSpec(read_engine(spec), "")
    if head in PACKAGES and not spec.rpartition(":")[0]:
        raise StreamcheckError(f"name the parsers too, as in {spec}:qwen3+hermes")
    if ":" in spec:
        engine, _, parsers = spec.rpartition(":")
        return EngineSpec(read_engine(engine), parsers)
    return setup_of(spec)


def read_engine(text: str) -> EngineName:
    engine, _, where = text.strip().removesuffix(":").partition("@")
    if engine.lower() not in PACKAGES:
        raise StreamcheckError(f"unknown engine {engine!r}: {suggest(engine, PACKAGES)}")
    return EngineName(engine.lower(), where)


def setup_of(spec: str) -> Setup:
    """Read the spec of a set-up. An engine before it changes nothing in what should be sent."""
    engine, _, names = spec.rpartition(":")
    if engine:
        read_engine(engine)
    try:
        return resolve(names)
    except SpecError as error:
        raise StreamcheckError(str(error)) from error


def home_of(reasoning: str | None, tool: str | None) -> Setup:
    """Return the formats that an engine's parser names stand for. Empty if one is not known."""
    try:
        return resolve(f"{reasoning or NONE}+{tool or NONE}")
    except SpecError:
        return Setup()


def recorded_setup(stream: Stream) -> Setup | None:
    """Return the set-up that the capture was told of. None leaves it to be inferred."""
    try:
        return resolve(stream.server_parser) if stream.server_parser else None
    except SpecError:  # A later release may have recorded a family that this one lacks.
        return None
