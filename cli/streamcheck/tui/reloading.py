"""Says whether an edit worked: which of the parsers' errors a reload has fixed, kept or added."""

from streamcheck.analysis.result import Analysis


def describe_reload(before: Analysis, after: Analysis) -> tuple[str, bool]:
    """Compare two replays of the same steps. Return the verdict, and whether an error is left."""
    old, new = _errors(before), _errors(after)
    groups = {
        "fixed": [each for each in old if each not in new],
        "still there": [each for each in old if each in new],
        "new": [each for each in new if each not in old],
    }
    parts = [f"{label}: {', '.join(errors)}" for label, errors in groups.items() if errors]
    return f"reloaded; {'; '.join(parts) or 'no errors'}", bool(new)


def _errors(analysis: Analysis) -> list[str]:
    has_several = len(analysis.replays) > 1
    names = (
        finding.rule
        + (f" in the {finding.channel}" if finding.channel else "")
        + (f" ({replay.parser_name})" if has_several else "")
        for replay in analysis.replays
        for finding in replay.own_findings
        if finding.severity == "error"
    )
    return list(dict.fromkeys(names))
