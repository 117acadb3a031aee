"""Writes a sweep's faults as a pytest file that needs only the parser's engine.

Everything that comes from a stream enters the file through `repr`, so none of it can run as code.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from pprint import pformat
from string import Template

from streamcheck.engines.parser_under_test import EngineParsers
from streamcheck.engines.specs import UserSpec
from streamcheck.model.arguments import json_object
from streamcheck.model.finding import CHANNELS, Channel
from streamcheck.model.output import Output
from streamcheck.rules import RULES, call_identity, parser_crash
from streamcheck.sweeping.harnesses import ASSEMBLE_REPLY, ENGINE_HARNESSES, USER_CLASS_HARNESS
from streamcheck.sweeping.job import SweepJob
from streamcheck.sweeping.schedules import request_fields
from streamcheck.sweeping.search import Fault
from streamcheck_parsers.token_bytes import BYTE_TO_UNICODE

_PROMPT_TOKENS = 12
_REQUEST_FIELDS = (
    "tools",
    "tool_choice",
    "chat_template_kwargs",
    "parallel_tool_calls",
    "reasoning_effort",
)
_LINE_WIDTH = 100
_DOCSTRING = '"""Each test gives the parser one reply in steps that an engine can produce."""'


def exportable(faults: Sequence[Fault]) -> list[Fault]:
    """Keep the first fault of each symptom and trigger that a test of the parser can show."""
    first: dict[object, Fault] = {}
    for fault in faults:
        is_testable = RULES[fault.symptom.rule].is_about_parser and fault.trigger != "non-streaming"
        if is_testable and _right_result_is_known(fault):
            first.setdefault((fault.symptom, fault.trigger), fault)
    return list(first.values())


def _right_result_is_known(fault: Fault) -> bool:
    """In an unknown format, the right reply is known only if one token a step gives it."""
    needs_no_reply = fault.symptom.rule in (parser_crash.RULE.name, call_identity.RULE.name)
    return bool(fault.expected) or fault.trigger in ("shared-step", "hold-back") or needs_no_reply


def export_tests(faults: Sequence[Fault], origin: EngineParsers | UserSpec, path: Path) -> str:
    """Return the source of a test file for `path`. It refers to other files by relative paths."""

    def relative(file: str | Path) -> Path:
        return Path(os.path.relpath(file, path.absolute().parent))

    values: dict[str, object]
    if isinstance(origin, UserSpec):
        harness, plugins = USER_CLASS_HARNESS, []
        values = {"path": relative(origin.path).as_posix(), "class_name": origin.class_name}
    else:
        harness, plugins = ENGINE_HARNESSES[origin.engine], list(map(relative, origin.plugins))
        values = {**origin.names._asdict(), "family": faults[0].job.context.family}
    run_parser = Template(harness.source).substitute({k: repr(v) for k, v in values.items()})

    jobs = dict.fromkeys(fault.job for fault in faults)
    case_names = {job: f"CASE_{number}" for number, job in enumerate(jobs, 1)}
    used_names: Counter[str] = Counter()
    tests = [_test(fault, case_names[fault.job], used_names) for fault in faults]
    standard_imports = set(harness.standard_imports)
    if any("json.loads(" in test for test in tests):
        standard_imports.add("import json")
    if plugins:
        standard_imports |= {"import importlib", "import sys", "from pathlib import Path"}
    head = [
        _DOCSTRING,
        "\n".join(sorted(standard_imports, key=lambda line: (line.startswith("from"), line))),
        "\n".join(harness.imports),
        "\n".join(map(_import_plugin, plugins)),
        *(f"{name} = {{\n{''.join(_case(job))}}}" for job, name in case_names.items()),
    ]
    blocks = ["\n\n".join(filter(None, head)), run_parser.rstrip(), ASSEMBLE_REPLY.rstrip(), *tests]
    return "\n\n\n".join(blocks) + "\n"


def _import_plugin(plugin: Path) -> str:
    folder = f"Path(__file__).parent / {plugin.parent.as_posix()!r}"
    return f"sys.path.append(str({folder}))\nimportlib.import_module({plugin.stem!r})"


def _case(job: SweepJob) -> Iterator[str]:
    """Yield the lines of a dict with the request, the prompt and the vocabulary of one reply.

    Only the prompt's last turn is kept. A parser reads no more, and the rest may be private.
    """
    table, context, family = job.generation.table, job.context, job.family
    prompt_ids = list(context.prompt_ids)
    turns = [n for n, i in enumerate(prompt_ids) if family and table[i].text == family.turn_start]
    prompt_ids = prompt_ids[turns[-1] if turns else -_PROMPT_TOKENS :]
    used = {*prompt_ids, *job.generation.token_ids}
    tokens = sorted(
        token
        for token in table.by_id.values()
        if token.id in used or (token.added and (not family or token.text in family.marker_tokens))
    )
    request = {name: context.request[name] for name in _REQUEST_FIELDS if name in context.request}
    fields = {
        "request": {"model": "model", "messages": [{"role": "user", "content": ""}], **request},
        "prompt": table.decode(prompt_ids),
        "prompt_ids": prompt_ids,
        "markers": [token.text for token in tokens if token.added and not token.special],
        "special": [token.text for token in tokens if token.special],
    }
    for name, value in fields.items():
        text = pformat(value, width=_LINE_WIDTH - 20, compact=True, sort_dicts=False)
        yield f"    {name!r}: {text},\n".replace("\n ", "\n" + " " * (len(name) + 9))
    entries = {
        t.id: t.text if t.added else "".join(BYTE_TO_UNICODE[b] for b in t.data or b"")
        for t in tokens
    }
    yield f"    'tokens': {{\n{_fill([f'{i}: {text!r}' for i, text in entries.items()])}    }},\n"


def _fill(items: Sequence[str]) -> str:
    """Put as many items on each indented line as fit."""
    lines = [" " * 7]
    for item in items:
        if len(lines[-1]) + len(item) + 2 > _LINE_WIDTH and lines[-1].strip():
            lines.append(" " * 7)
        lines[-1] += f" {item},"
    return "".join(f"{line}\n" for line in lines)


def _test(fault: Fault, case_name: str, used_names: Counter[str]) -> str:
    rule, place = fault.symptom
    name = f"test_no_{rule}_in_{place.replace('</', 'end of ')}_{fault.trigger}"
    name = re.sub(r"[^a-z0-9]+", "_", name.lower())
    used_names[name] += 1  # Two markers may differ only in their punctuation.
    name += f"_{used_names[name]}" if used_names[name] > 1 else ""
    steps = [repr((list(step.token_ids), step.text)) for step in fault.steps.items]
    settings = "".join(f", {k}={v!r}" for k, v in request_fields(fault.schedule).items())
    lines = [
        f"def {name}():",
        f"    {f'The fault: {fault.finding.message}.'!r}",
        f"    steps = [\n{_fill(steps)}    ]",
        f"    got = reply({case_name}, steps{settings})",
        *(f"    {assertion}" for assertion in _assertions(fault)),
    ]
    return "\n".join(lines)


def _assertions(fault: Fault) -> Iterator[str]:
    """Assert only what this fault breaks, so that fixing it is enough to pass the test."""
    rule, correct = RULES[fault.symptom.rule], fault.correct_output
    if rule is parser_crash.RULE and not fault.expected:
        yield "assert any(got.values())"
        return
    if rule is call_identity.RULE:
        yield "assert all(name for name, _ in got['calls'])"
        yield "assert [len(ids) for ids in got['ids']] == [1] * len(got['calls'])"
        yield "assert len(set().union(*got['ids'])) == len(got['calls'])"
        return
    # Where a call or a stray marker interrupts a channel, the whitespace beside it may differ.
    channels = [span.channel for span in fault.expected.spans] if fault.expected else []
    ignores_space = {each for each in CHANNELS if not fault.expected or channels.count(each) > 1}

    def text_of(output: Output, channel: Channel) -> str:
        text = output.channels[channel].text
        return "".join(text.split()) if channel in ignores_space else text.strip()

    wrong = [each for each in CHANNELS if text_of(fault.output, each) != text_of(correct, each)]
    if wrong and not rule.is_about_calls:
        for channel in [each for each in wrong if each == fault.finding.channel] or wrong:
            sent = f"got[{channel!r}]"
            sent = f"''.join({sent}.split())" if channel in ignores_space else sent
            yield f"assert {sent} == {text_of(correct, channel)!r}"
        return
    complete = [call for call in correct.calls if json_object(call.arguments.text) is not None]
    expected = [(call.name, json.loads(call.arguments.text)) for call in complete]
    calls = "got['calls']" + (f"[:{len(complete)}]" if len(complete) < len(correct.calls) else "")
    yield f"assert [(name, json.loads(text)) for name, text in {calls}] == {expected!r}"
