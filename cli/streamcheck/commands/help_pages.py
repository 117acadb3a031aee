"""Lays out `--help`: the commands by job, and each command's options by topic.

typer's plain help has one long list, shortens the commands' summaries, and wraps an example in the
middle, so that it cannot be copied. Its Rich help can group, but takes longer to import.
"""

import inspect
import shlex
from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

from streamcheck.commands.plain_values import skip_needless_validation

JOBS = {
    "Find what is wrong with a reply": ("check", "replay", "tui", "report"),
    "Check a server, and record its traffic": ("doctor", "capture", "proxy", "serve"),
    "Test a parser": ("sweep", "diff", "learn"),
    "Look things up": ("explain", "parsers", "samples"),
}
_REQUEST, _STREAMS = "The request", "Which streams to show"
_TOPICS = {
    "The server": "--url --api --model --header --timeout --concurrency --local --engine",
    "Listening": "--host --port --pace",
    _REQUEST: "--prompts --repeat --system --tools --tool-choice --temperature --top-p --top-k -n "
    "--extra --twin --token-ids",
    "The parser": "--parser --plugin --step-timeout --trace --trace-in",
    "The search": "--seed --budget --watch",
    "Simulating other settings": "--stream-interval --stop --steps --max-tokens",
    "Installed releases": "--cached --remove",
    "Reading FILE": "--raw --stream --request",
    "The model's format": "--family --tokenizer --server-parser",
    _STREAMS: "--server --rule --since --until --conversation",
    "Passing and failing": "--fail-on --fail-unchecked --baseline --ignore",
    "Output": "--output --force --format --all --details --group-by --messages --tui --export "
    "--report --redact --recording --only-faulty",
    "Other options": "",
}
"""The topics and their options, in the order of the page. Any other option comes last."""
_OWN_TOPICS = {
    "capture": dict.fromkeys(("--request", "--stop", "--max-tokens", "--seed"), _REQUEST),
    "doctor": {"--max-tokens": _REQUEST},
    "check": {"--model": _STREAMS},
    "parsers": {"--engine": "The parser"},
}
"""The options whose topic in one command is not their usual one."""
_EXAMPLE = "Example: "
_WIDEST_NAME = 24
"""The description of an option with a longer name starts on the next line."""


class GroupWithHelp(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        skip_needless_validation(self.get_params(ctx), self.callback)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, names in JOBS.items():
            summaries = ((name, self.commands[name].help or "") for name in names)
            with formatter.section(job):
                formatter.write_dl([(n.ljust(width), s.partition("\n")[0]) for n, s in summaries])
        with formatter.section("Options"):
            formatter.write_dl([each.get_help_record(ctx) for each in self.get_params(ctx)])


class CommandWithHelp(TyperCommand):
    """Each paragraph of the docstring that starts with "Example: " is shown as a command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        skip_needless_validation(self.get_params(ctx), self.callback)
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(each.metavar or "" for each in self._arguments())]

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        paragraphs = inspect.cleandoc(self.help or "").split("\n\n")
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text("\n\n".join(p for p in paragraphs if not p.startswith(_EXAMPLE)))
        with formatter.section("Examples"):
            for example in (p.removeprefix(_EXAMPLE) for p in paragraphs if p.startswith(_EXAMPLE)):
                formatter.write(_wrap_command(example, formatter.width))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        usual = {flag: topic for topic, flags in _TOPICS.items() for flag in flags.split()}
        topic_of = usual | _OWN_TOPICS.get(self.name or "", {})
        rows: dict[str, list[Any]] = defaultdict(list)
        position = {flag: number for number, flag in enumerate(usual)}
        for each in sorted(self.get_params(ctx), key=lambda p: position.get(p.opts[0], len(usual))):
            if isinstance(each, TyperArgument):
                rows["Arguments"].append(((each.metavar or "").strip("[]."), each.help))
            else:
                rows[topic_of.get(each.opts[0], "Other options")].append(each.get_help_record(ctx))
        for topic in filter(rows.get, ("Arguments", *_TOPICS)):
            with formatter.section(topic):
                padded = [(name.ljust(_WIDEST_NAME), text) for name, text in rows[topic]]
                formatter.write_dl(padded, col_max=_WIDEST_NAME)

    def _arguments(self) -> list[TyperArgument]:
        return [each for each in self.params if isinstance(each, TyperArgument)]


def _wrap_command(command: str, width: int) -> str:
    """Break a long command before an option, with backslashes, so that it still runs if pasted."""
    groups: list[str] = []
    for word in shlex.split(command, posix=False):
        if groups and not word.startswith("-"):
            groups[-1] += f" {word}"
        else:
            groups.append(word)
    lines = [f"  {groups[0]}"]
    for group in groups[1:]:
        if len(f"{lines[-1]} {group} \\") > width:
            lines.append(f"    {group}")
        else:
            lines[-1] += f" {group}"
    return " \\\n".join(lines) + "\n"
