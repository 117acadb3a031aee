"""Writes faults as a pytest file that needs only the parser's engine.

All that comes from a stream enters it through `repr`, so none of it can be run as code.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from pprint import pformat
from string import Template

from streamcheck.judge.replaying import Origin
from streamcheck.judge.truth import json_object
from streamcheck.model.reply import CHANNELS, Channel, Reply
from streamcheck.sweeping.bench import Bench
from streamcheck.sweeping.harnesses import ASSEMBLING, HARNESSES
from streamcheck.sweeping.search import Fault
from streamcheck_parsers.spelling import BYTE_LETTERS

_PROMPT_TOKENS = 12
_REQUEST_FIELDS = ("tools", "tool_choice", "chat_template_kwargs", "parallel_tool_calls")
_CALL_RULES = ("lost-call", "invalid-arguments", "wrong-arguments")
_WIDTH = 100


def exportable(faults: Sequence[Fault]) -> list[Fault]:
    """One example of each. The server sets the finish reason, so no parser test shows that."""
    first: dict[object, Fault] = {}
    for fault in faults:
        if fault.kind.rule != "finish-reason":
            first.setdefault((fault.kind, fault.trigger), fault)
    return list(first.values())


def exported_tests(faults: Sequence[Fault], origin: Origin, path: Path) -> str:
    harness = HARNESSES[origin.kind]
    first, second = origin.names
    if origin.kind == "file":
        first = Path(os.path.relpath(first or "", path.absolute().parent)).as_posix()
    family = faults[0].bench.context.family
    source = Template(harness.source).substitute(
        first=repr(first), second=repr(second), family=repr(family)
    )
    cases = {
        bench: f"CASE_{n}" for n, bench in enumerate(dict.fromkeys(f.bench for f in faults), 1)
    }
    names: Counter[str] = Counter()
    tests = [_test(fault, cases[fault.bench], names) for fault in faults]
    standard = {
        *harness.standard_imports,
        *(["import json"] if any("json.loads(" in t for t in tests) else []),
    }
    plugins = [os.path.relpath(plugin, path.absolute().parent) for plugin in origin.plugins]
    if plugins:
        standard |= {"import importlib", "import sys", "from pathlib import Path"}
    head = [
        '"""Each test steps one reply as an engine can, and expects what its tokens spell."""',
        "\n".join(sorted(standard, key=lambda line: (line.startswith("from"), line))),
        "\n".join(harness.imports),
        "\n".join(map(_loading, plugins)),
        *(f"{name} = {{\n{''.join(_case(bench))}}}" for bench, name in cases.items()),
    ]
    return (
        "\n\n\n".join(
            ["\n\n".join(filter(None, head)), source.rstrip(), ASSEMBLING.rstrip(), *tests]
        )
        + "\n"
    )


def _loading(plugin: str) -> str:
    folder = f"Path(__file__).parent / {Path(plugin).parent.as_posix()!r}"
    return f"sys.path.append(str({folder}))\nimportlib.import_module({Path(plugin).stem!r})"


def _case(bench: Bench) -> Iterator[str]:
    """Only the end of the prompt is kept: a parser reads no more, and the rest is private."""
    table, context = bench.stream.tokens, bench.context
    prompt_ids = list(context.prompt_ids)
    starts = [
        n
        for n, i in enumerate(prompt_ids)
        if bench.family and table[i].text == bench.family.turn_start
    ]
    prompt_ids = prompt_ids[starts[-1] if starts else -_PROMPT_TOKENS :]
    markers = bench.family.tokens if bench.family else ()
    used = {*prompt_ids, *bench.ids}
    tokens = sorted(
        t
        for t in table.by_id.values()
        if t.id in used or (t.added and (t.text in markers or not markers))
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
        text = pformat(value, width=_WIDTH - 20, compact=True, sort_dicts=False)
        yield f"    {name!r}: {text},\n".replace("\n ", "\n" + " " * (len(name) + 9))
    spelled = {
        t.id: t.text if t.added else "".join(BYTE_LETTERS[b] for b in t.data or b"") for t in tokens
    }
    yield f"    'tokens': {{\n{_filled([f'{i}: {text!r}' for i, text in spelled.items()])}    }},\n"


def _filled(items: Sequence[str]) -> str:
    lines = [" " * 7]
    for item in items:
        if len(lines[-1]) + len(item) + 2 > _WIDTH and lines[-1].strip():
            lines.append(" " * 7)
        lines[-1] += f" {item},"
    return "".join(f"{line}\n" for line in lines)


def _test(fault: Fault, case: str, names: Counter[str]) -> str:
    bench, (rule, place) = fault.bench, fault.kind
    place = place.replace("</", "end of ")
    name = re.sub(r"[^a-z0-9]+", "_", f"test_no_{rule}_in_{place}_{fault.trigger}".lower())
    names[name] += 1  # Two markers may differ only in their punctuation.
    name += f"_{names[name]}" if names[name] > 1 else ""
    steps = [repr((list(step.token_ids), step.text)) for step in bench.steps(fault.schedule)]
    settings = "".join(f", {k}={v!r}" for k, v in bench.settings(fault.schedule).items())
    lines = [
        f"def {name}():",
        f"    {f'The fault: {fault.hit.message}.'!r}",
        f"    steps = [\n{_filled(steps)}    ]",
        f"    got = reply({case}, steps{settings})",
        *(f"    {assertion}" for assertion in _assertions(fault)),
    ]
    return "\n".join(lines)


def _assertions(fault: Fault) -> Iterator[str]:
    """Assert only what this fault spoils, so that curing it is enough to pass."""
    bench, rule, got = fault.bench, fault.kind.rule, fault.evidence.reply
    unreadable = rule == "schedule-mismatch" or not fault.evidence.account
    right = bench.plain.reply if unreadable else bench.examine(fault.schedule, bench.ours).reply
    if rule == "parser-crash" and unreadable:
        yield "assert any(got.values())"
        return
    account = None if unreadable else fault.evidence.account
    channels = [span.channel for span in account.truth.spans] if account else []
    # Where a call or a stray marker stands inside a channel, the whitespace beside it is free.
    loose = {channel for channel in CHANNELS if not account or channels.count(channel) > 1}

    def text_of(reply: Reply, channel: Channel) -> str:
        text = reply.tracks[channel].text
        return "".join(text.split()) if channel in loose else text.strip()

    wrong = [channel for channel in CHANNELS if text_of(got, channel) != text_of(right, channel)]
    own = [channel for channel in wrong if channel in fault.kind.place]
    if rule == "marker-leak":
        own = [channel for channel in wrong if fault.hit.message.endswith(channel)]
    about_calls = rule in _CALL_RULES or not wrong
    for channel in () if about_calls else own or wrong:
        sent = f"''.join(got[{channel!r}].split())" if channel in loose else f"got[{channel!r}]"
        yield f"assert {sent} == {text_of(right, channel)!r}"
    if about_calls:
        whole = [call for call in right.calls if json_object(call.arguments.text) is not None]
        expected = [(call.name, json.loads(call.arguments.text)) for call in whole]
        calls = "got['calls']" + (f"[:{len(whole)}]" if len(whole) < len(right.calls) else "")
        yield f"assert [(name, json.loads(text)) for name, text in {calls}] == {expected!r}"
