"""Writes a sweep's faults as a pytest file that needs only the parser's engine.

A test calls the parser without the server's code around it, and with less of the request. So the
file is first run where the engine is, and only the tests that fail as the sweep saw are kept.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from streamcheck.engines.parser_under_test import EngineParsers, ParserUnderTest
from streamcheck.engines.remote import RemoteParser
from streamcheck.engines.specs import UserSpec
from streamcheck.errors import StreamcheckError
from streamcheck.sweeping import harnesses
from streamcheck.sweeping.expectations import Case, as_parsed, cases_for
from streamcheck.sweeping.faults import Fault
from streamcheck.sweeping.harnesses import Harness
from streamcheck.sweeping.job import SweepJob
from streamcheck.sweeping.literals import Call, Name, literal
from streamcheck.sweeping.schedules import request_fields
from streamcheck_parsers.boundary import Token, Unreplayable
from streamcheck_parsers.exported import Outcome

_PROMPT_TOKENS = 12
_MOST_OTHER_MARKERS = 24
_REQUEST_FIELDS = (
    "tool_choice",
    "chat_template_kwargs",
    "parallel_tool_calls",
    "reasoning_effort",
    "include_reasoning",
    "response_format",
)
_DOCSTRING = '"""Each case gives the parser one reply, in steps that an engine can produce."""'
_NUMBER_THE_TOKENS = """\
TOKEN_IDS = {token: number for number, token in enumerate(TOKENS)}"""


class Export(NamedTuple):
    source: str
    test_count: int
    left_out_count: int
    """How many tests were dropped, as they did not fail in the way that the sweep saw."""


def harness_for(parser: ParserUnderTest) -> Harness | None:
    if isinstance(parser.origin, UserSpec):
        return harnesses.USER_CLASS_HARNESS
    return harnesses.ENGINE_HARNESSES.get(parser.engine or "")


def export_tests(faults: Sequence[Fault], parser: ParserUnderTest, path: Path) -> Export:
    """Return a test file for `path`. It refers to other files by relative paths."""
    cases, runner = cases_for(faults, is_unfinished=bool(parser.untested_role)), parser.runner
    if not (cases and harness_for(parser) and isinstance(runner, RemoteParser)):
        return Export("", 0, 0)
    kept = cases
    while kept:  # Fewer cases have fewer tokens, so the file that is written is run too.
        source, names = _TestFile(kept, parser, path).source()
        try:
            outcomes = runner.run_exported(source, str(path.absolute()))
        except Unreplayable as error:
            raise StreamcheckError(
                f"{path} was not written, as its tests cannot be run ({error}): "
                "use each fault's replay command instead"
            ) from error
        failing = [c for c, n in zip(kept, names, strict=True) if _shows_fault(c, outcomes[n])]
        if len(failing) == len(kept):
            return Export(source, len(kept), len(cases) - len(kept))
        kept = failing
    return Export("", 0, len(cases))


def _shows_fault(case: Case, outcome: Outcome) -> bool:
    """A test that fails for a reason of its own would still fail once the parser is right."""
    if crash := case.fault.output.crash:
        return outcome.raised == crash.details.exception_type
    if outcome.raised != AssertionError.__name__ or outcome.parsed is None:
        return False
    part = "tool_calls" if case.test == "calls_before_the_limit" else case.test
    seen = as_parsed(case.fault.output)
    return part not in seen or repr(outcome.parsed[part]) == repr(seen[part])


class _TestFile:
    """Collects what the cases share as constants, while it writes them."""

    def __init__(self, cases: Sequence[Case], parser: ParserUnderTest, path: Path) -> None:
        self._cases, self._parser, self._folder = cases, parser, path.absolute().parent
        self._constants: dict[str, object] = {}
        self._tokens: dict[str | bytes, Token] = {}
        self._used_names: Counter[str] = Counter()

    def source(self) -> tuple[str, list[str]]:
        """Return the file, and the ID of each case in it."""
        cases, harness = self._cases, harness_for(self._parser)
        assert harness
        names = [self._case_name(each.fault) for each in cases]
        parameters = [self._parameters(*each) for each in zip(cases, names, strict=True)]
        tests = [
            _test(test, [p for c, p in zip(cases, parameters, strict=True) if c.test == test])
            for test in dict.fromkeys(each.test for each in cases)
        ]
        imports = {*harness.imports, *harnesses.PARSE_IMPORTS}
        code = [harness.stream]
        if any(each.fault.trigger == "non-streaming" for each in cases):
            code.append(harness.whole or "whole = stream")
        if "decode(prompt)" in harness.stream:
            code.insert(0, harnesses.DECODE)
        if "load_tokenizer()" in harness.stream:
            is_real = self._real_tokenizer()
            code.insert(0, harnesses.REAL_TOKENIZER if is_real else harnesses.STAND_IN_TOKENIZER)
            imports.update(harnesses.REAL_IMPORTS if is_real else harnesses.STAND_IN_IMPORTS)
        code.append(harnesses.PARSE)
        if any(isinstance(each.expected, Call) for each in cases):
            code.append(harnesses.PIECES)
            imports.add("import re")
        values = self._harness_values()
        code = [Template(each).substitute(values).rstrip() for each in code]
        plugins = "\n".join(self._plugin_lines())
        if plugins or "Path(" in values.get("tokenizer", ""):
            imports.add("from pathlib import Path")
        imports.update(["import importlib", "import sys"] if plugins else [])
        constants = [_assignment(*each) for each in self._constants.items()]
        data = "\n".join(["# fmt: off", *constants, *self._vocabulary(), "# fmt: on"])
        head = [harness.header + _DOCSTRING, _import_block(imports), plugins, data]
        tests = [f"# fmt: off\n{tests[0]}", *tests[1:]]
        return "\n\n\n".join(["\n\n".join(filter(None, head)), *code, *tests]) + "\n", names

    def _case_name(self, fault: Fault) -> str:
        rule, place = fault.symptom
        name = f"{rule}-in-{place.replace('</', 'end of ')}-{fault.trigger}"
        name = re.sub(r"[^a-z0-9]+", "-", name.lower())
        self._used_names[name] += 1  # Two markers may differ only in their punctuation.
        return name + (f"-{self._used_names[name]}" if self._used_names[name] > 1 else "")

    def _parameters(self, case: Case, name: str) -> Call:
        fault, job = case.fault, case.fault.job
        table, request = job.generation.table, job.context.request
        steps: list[object] = []
        for step in fault.steps.items:
            tokens = [self._token(table[each]) for each in step.token_ids]
            steps.append(step.text if tokens == [step.text] else (step.text, *tokens))
        reply: dict[str, object] = {"steps": steps}
        if prompt := [self._token(table[each]) for each in _last_turn(job)]:
            reply["prompt"] = self._constant("PROMPT", prompt)
        if fault.trigger == "non-streaming":
            reply["path"] = Name("whole")
        if tools := _tools_needed(job):
            reply["tools"] = [self._constant("TOOL", each) for each in tools]
        reply |= {each: request[each] for each in _REQUEST_FIELDS if each in request}
        reply |= request_fields(fault.schedule)
        expected = () if case.expected is None else (case.expected,)
        return Call("pytest.param", (Call("dict", (), reply), *expected), {"id": name})

    def _constant(self, stem: str, value: object) -> Name:
        same_kind = [name for name in self._constants if name.startswith(stem)]
        known = (name for name in same_kind if self._constants[name] == value)
        name = next(known, f"{stem}_{len(same_kind) + 1}")
        self._constants[name] = value
        return Name(name)

    def _token(self, token: Token) -> str | bytes:
        """A token that is only part of a character is written as its bytes."""
        data = token.data or b""
        written = token.text if token.text.encode() == data else data
        self._tokens.setdefault(written, token)
        return written

    def _vocabulary(self) -> list[str]:
        """The tokens keep their IDs if those are a model's own, since a parser may know them."""
        jobs = list(dict.fromkeys(each.fault.job for each in self._cases))
        for job in jobs:
            own = job.family.marker_tokens if job.family else None
            for token in job.generation.table.by_id.values():
                if token.added and (own is None or token.text in own):
                    self._token(token)
        added = [each for each in self._tokens.values() if each.added]
        markers = [each.text for each in added if not each.special]
        if self._parser.engine and not self._real_tokenizer():
            markers += [m for job in jobs for m in _other_markers(job) if m not in self._tokens]
        markers = list(dict.fromkeys(markers))
        special = [each.text for each in added if each.special]
        lines = [_assignment("MARKERS", markers), _assignment("SPECIAL_TOKENS", special)]
        ids = {written: token.id for written, token in self._tokens.items()}
        are_real = all(j.context.tokenizer or j.generation.origin.has_recorded_ids for j in jobs)
        if not (are_real and len(set(ids.values())) == len(ids)):
            tokens = list(dict.fromkeys([*ids, *markers]))
            return [*lines, _assignment("TOKENS", tokens), _NUMBER_THE_TOKENS]
        unknown = [each for each in markers if each not in ids]
        ids |= {each: n for n, each in enumerate(unknown, max(ids.values()) + 1)}
        return [*lines, _assignment("TOKEN_IDS", ids)]

    def _real_tokenizer(self) -> str | None:
        return self._cases[0].fault.job.context.tokenizer

    def _relative(self, file: str | Path) -> Path:
        return Path(os.path.relpath(file, self._folder))

    def _harness_values(self) -> dict[str, str]:
        origin = self._parser.origin
        if isinstance(origin, UserSpec):
            path = self._relative(origin.path).as_posix()
            return {"path": literal(path), "class_name": literal(origin.class_name)}
        assert origin
        values = {**origin.names._asdict(), "family": self._cases[0].fault.job.context.family}
        sources = {name: literal(value) for name, value in values.items()}
        is_harmony = not {"openai", "openai_gptoss"}.isdisjoint(origin.names)
        sources["more_arguments"] = "\n        is_harmony=True," if is_harmony else ""
        tokenizer = self._real_tokenizer()
        sources["tokenizer"] = literal(tokenizer)
        if tokenizer and Path(tokenizer).exists():
            folder = literal(self._relative(tokenizer).as_posix())
            sources["tokenizer"] = f"str(Path(__file__).parent / {folder})"
        return sources

    def _plugin_lines(self) -> Iterable[str]:
        origin = self._parser.origin
        for plugin in origin.plugins if isinstance(origin, EngineParsers) else ():
            folder = literal(self._relative(plugin).parent.as_posix())
            yield f"sys.path.append(str(Path(__file__).parent / {folder}))"
            yield f"importlib.import_module({literal(Path(plugin).stem)})"


def _test(name: str, parameters: Sequence[Call]) -> str:
    has_expected = len(parameters[0].arguments) > 1
    names = ("reply", "expected") if has_expected else "reply"
    listed = "".join(f"    {literal(each, '    ')},\n" for each in parameters)
    return (
        f"@pytest.mark.parametrize({literal(names)}, [\n{listed}])\n"
        f"def test_{name}(reply{', expected' if has_expected else ''}):\n"
        f"    {harnesses.TEST_BODIES[name]}"
    )


def _assignment(name: str, value: object) -> str:
    return f"{name} = {literal(value, '', len(name) + 3)}"


def _import_block(imports: Iterable[str]) -> str:
    """Sort the imports as isort does: the standard library, other packages, and then vLLM."""
    sections: dict[int, list[str]] = {0: [], 1: [], 2: []}
    for line in sorted(imports, key=lambda line: (line.startswith("from"), line)):
        package = line.split()[1].partition(".")[0]
        section = 0 if package in sys.stdlib_module_names else 2 if package == "vllm" else 1
        sections[section].append(line)
    return "\n\n".join("\n".join(each) for each in sections.values() if each)


def _last_turn(job: SweepJob) -> Sequence[int]:
    """A parser reads no more of the prompt than this, and the rest may be private."""
    table, family, ids = job.generation.table, job.family, job.context.prompt_ids
    turns = [n for n, i in enumerate(ids) if family and table[i].text == family.turn_start]
    return ids[turns[-1] if turns else -_PROMPT_TOKENS :]


def _tools_needed(job: SweepJob) -> list[Any]:
    """Return the tools that the reply names. A parser may need one even if it names none."""
    tools = job.context.request.get("tools")
    if not isinstance(tools, list):
        return []
    named = [name for name in job.request.tools if name in job.generation.text]
    return [tool for tool in tools if any(repr(name) in repr(tool) for name in named)] or tools[:1]


def _other_markers(job: SweepJob) -> Sequence[str]:
    """Return the markers that the parser looks up when it starts, whatever the reply has."""
    markers = job.context.extra_markers
    if job.family and len(markers) > _MOST_OTHER_MARKERS:
        return [each for each in markers if each in job.family.marker_tokens]
    return markers
