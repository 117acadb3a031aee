"""Writes JUnit XML that is valid under both the Ant schema and Jenkins's `junit-10.xsd`.

Ant's is the stricter. It wants every attribute and element below, a timestamp with no zone, and at
most one child in a test case. So what does not fail a case goes into the suite's `system-out`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from streamcheck.ci.cases import Case, Problem
from streamcheck.model.wording import visible

# XML cannot hold these two characters. Jenkins and GitLab attach the file that the tag names.
_NOT_PLAIN_TEXT = re.compile(r"[\ufffe\uffff]|(?<=\[\[ATTACHMENT)\|")


def as_junit(command: str, cases: Sequence[Case]) -> str:
    statuses, suite_name = Counter(case.status for case in cases), f"streamcheck.{command}"
    root = Element("testsuites")
    suite = SubElement(
        root,
        "testsuite",
        name=suite_name,
        package="streamcheck",
        id="0",
        timestamp=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}",
        hostname="localhost",
        tests=str(len(cases)),
        failures=str(statuses["failed"]),
        errors=str(statuses["error"]),
        skipped=str(statuses["skipped"]),
        time="0",
    )
    SubElement(suite, "properties")
    for case in cases:
        classname = _text(".".join(filter(None, (suite_name, case.group))))
        test = SubElement(suite, "testcase", name=_text(case.name), classname=classname, time="0")
        _add_outcome(test, case)
    passed = (case for case in cases if not case.failures)
    remarks = (f"{case.name}: {each.headline}" for case in passed for each in case.problems)
    SubElement(suite, "system-out").text = "\n".join(map(_text, remarks))
    SubElement(suite, "system-err")
    indent(root)
    # In ASCII it is the same under any locale. Runners obey `##[…]` anywhere in a job's log.
    xml = tostring(root, encoding="us-ascii").decode().replace("##", "#&#35;")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}\n'


def _add_outcome(test: Element, case: Case) -> None:
    if case.error is not None:
        SubElement(test, "error", type="not-run", message=_text(case.error))
    elif failures := case.failures:
        first, others = failures[0], [each for each in case.problems if not each.fails]
        failure = SubElement(test, "failure", type=_text(first.rule), message=_text(first.headline))
        failure.text = "\n".join(map(_text, _lines([*failures, *others])))
    elif case.status == "skipped":
        known = (each.headline for each in case.problems if each.is_known)
        SubElement(test, "skipped").text = _text(case.skipped or "; ".join(known))


def _lines(problems: Iterable[Problem]) -> Iterator[str]:
    for problem in problems:
        yield f"{problem.severity}: {problem.headline}"
        yield from (f"  {line}" for line in problem.details)


def _text(line: str) -> str:
    def escape(found: re.Match[str]) -> str:
        return f"\\u{ord(found[0]):04x}"

    return _NOT_PLAIN_TEXT.sub(escape, visible(line))
