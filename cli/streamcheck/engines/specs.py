"""Reads a parser spec: `[ENGINE[@VERSION|@PATH]:]REASONING[+TOOL]`, `hf` or `FILE.py:CLASS`."""

import re
from pathlib import Path
from typing import NamedTuple

from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import user_path
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.names import suggest
from streamcheck_parsers.parser_config import REFERENCE, ParserConfig, SpecError, parse_config

PACKAGES = {"vllm": "vllm", "sglang": "sglang", "hf": "transformers"}
"""The Python package of each engine."""
RELEASE_RANGE = re.compile(r"v?(\d+(?:\.\w+)+)\.\.\.?v?(\d+(?:\.\w+)+)")
SERVERS = {
    "llama.cpp": ("llama_cpp.LlamaCppParser", "model.gguf"),
    "ollama": ("ollama.OllamaParser", "qwen3.5"),
}
"""For each engine that is a binary, its class in `servers/`, and an example of a parser for it."""
OF_ANY_REPLY = ParserConfig()
"""What the spec `reference` gives. Its family is known only once there is a reply."""


class EngineName(NamedTuple):
    engine: str
    where: str = ""
    """A version, a path, or nothing for the active environment."""


class EngineSpec(NamedTuple):
    name: EngineName
    parsers: str
    """`REASONING[+TOOL]` as it was typed. Only the engine knows which names it has."""


class UserSpec(NamedTuple):
    path: Path
    class_name: str


def parse_spec(spec: str, families: FamilyTable) -> ParserConfig | EngineSpec | UserSpec:
    """Read a `--parser` spec. One that names no engine and no file is for the reference parser."""
    spec = spec.strip()
    if spec.lower() == REFERENCE:
        return OF_ANY_REPLY
    if ".py:" in spec:
        path, _, class_name = spec.rpartition(":")
        return UserSpec(user_path(path), class_name)
    if spec.endswith(".py"):
        raise StreamcheckError(f"name the class too, as in {spec}:MyParser")
    head = spec.partition("@")[0]
    if (server := re.split("[@:]", spec)[0].lower()) in SERVERS:
        engine, _, parser = spec.partition(":")
        if not parser:
            raise StreamcheckError(f"name the parser too, as in {engine}:{SERVERS[server][1]}")
        if RELEASE_RANGE.fullmatch(engine.partition("@")[2]):
            raise StreamcheckError(
                f"{engine}: releases of {server} are not installed for you, so it takes no range. "
                f"Compare two binaries, with -p {server}@PATH:… twice"
            )
        return EngineSpec(EngineName(server, engine.partition("@")[2]), parser)
    if head == "hf":
        return EngineSpec(parse_engine_name(spec), "")
    if head in PACKAGES and not spec.rpartition(":")[0]:
        raise StreamcheckError(f"name the parsers too, as in {spec}:qwen3+hermes")
    if ":" in spec:
        engine, _, parsers = spec.rpartition(":")
        if is_pattern(spec):
            raise StreamcheckError(
                f"{spec}: only sweep and diff take a pattern. Name the parsers, as in "
                f"{engine}:qwen3+hermes"
            )
        return EngineSpec(parse_engine_name(engine), parsers)
    return parse_config_spec(spec, families)


def is_pattern(spec: str) -> bool:
    """Say whether a spec stands for several of an engine's parsers, as `vllm:*` does."""
    engine, _, parsers = spec.rpartition(":")
    return bool(engine) and "*" in parsers


def parse_engine_name(text: str) -> EngineName:
    engine, _, where = text.strip().removesuffix(":").partition("@")
    if engine.lower() in SERVERS:
        example = f"{engine}:{SERVERS[engine.lower()][1]}"
        raise StreamcheckError(f"{engine} can only be given to --parser, as in -p {example}")
    if engine.lower() not in PACKAGES:
        advice = suggest(engine, [*PACKAGES, *SERVERS])
        raise StreamcheckError(f"unknown engine {engine!r}: {advice}")
    if RELEASE_RANGE.fullmatch(where):
        raise StreamcheckError(
            f"{text}: only diff takes a range of releases, as its one --parser. Name one release"
        )
    return EngineName(engine.lower(), where)


def release_order(version: str) -> tuple[int, ...]:
    """Return a key that sorts releases from the oldest, with 0.5.8.post1 after 0.5.8."""
    return tuple(map(int, re.findall(r"\d+", version)))


def parse_config_spec(spec: str, families: FamilyTable) -> ParserConfig:
    """Read a `--server-parser` spec. It may name an engine, which makes no difference."""
    engine, _, names = spec.rpartition(":")
    if engine:
        parse_engine_name(engine)
    try:
        return parse_config(names, families)
    except SpecError as error:
        raise StreamcheckError(str(error)) from error
