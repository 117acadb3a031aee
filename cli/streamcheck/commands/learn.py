"""The `learn` command: works out a model's format from its chat template."""

import shlex
import textwrap
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from streamcheck.commands import options
from streamcheck.errors import StreamcheckError
from streamcheck.families import builtin_families
from streamcheck.families.definition import to_definition
from streamcheck.families.files import write_family_file
from streamcheck.learning.fitting import fitting_family
from streamcheck.learning.learn import Learned
from streamcheck.learning.proof import Status
from streamcheck.model.wording import visible
from streamcheck.sources.chat_templates import model_name, read_text
from streamcheck.sources.family_sources import is_family_file, learn_source
from streamcheck.sources.files import write_new
from streamcheck.views.console import Terminal
from streamcheck.views.json_lines import show_json
from streamcheck.views.learned import example_reply, show_learned


def learn(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A chat template, a tokenizer_config.json, a GGUF file, a model's folder or its "
            "Hugging Face name, or - for standard input.",
        ),
    ],
    file: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FAMILY.toml", help="Write the family to this file."
        ),
    ] = None,
    force: options.Force = False,
    tokenizer: options.Tokenizer = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Work out a model's format from its chat template.

    What was learned is proved by reading other conversations back, and the exit code is 1 if one of
    them differs. Pass the template or the file to --family on any other command.

    Example: streamcheck learn HuggingFaceTB/SmolLM3-3B -o smollm3.toml
    """
    options.refuse_overwriting(file, force=force)
    text = read_text(source)
    if text is not None and is_family_file(source, text):
        raise StreamcheckError(f"{source} is a family file already: pass it to --family")
    learned = learn_source(source, text, tokenizer, model_name(str(file)) if file else None)
    builtin = fitting_family(learned, builtin_families())
    if file:
        write_new(file, write_family_file(learned.family, _comment(learned)), force=force)
    out = Terminal()
    if output is options.Format.JSON:
        show_json(out, _report(source, learned, builtin.name if builtin else None))
    else:
        show_learned(out, source, learned, builtin)
        if file:
            out.line()
            out.paragraph(f"Wrote {visible(str(file))}. To test a parser on this format:")
            command = (
                f"streamcheck sweep --family {shlex.quote(str(file))} -p my_parser.py:MyParser"
            )
            out.put(Text(f"  {visible(command)}", "bold"))
    raise typer.Exit(1 if learned.failures else 0)


def _comment(learned: Learned) -> str:
    """Return the text at the top of the file, which tells a later reader how far to trust it."""
    missed = [f"{p.name}: {p.reason}" for p in learned.proofs if p.status is not Status.READS_BACK]
    paragraphs = [
        "Learned from a chat template by `streamcheck learn`. A reply:",
        textwrap.indent(example_reply(learned.family).strip("\n"), "    "),
        *(["Not covered:", textwrap.indent("\n".join(missed), "    ")] if missed else []),
        *(textwrap.fill(note, 98) for note in learned.notes),
    ]
    return "\n\n".join(paragraphs)


def _report(source: str, learned: Learned, builtin: str | None) -> dict[str, object]:
    return {
        "source": source,
        "family": to_definition(learned.family),
        "builtin": builtin,
        "reasoning_key": learned.reasoning_key,
        "example": example_reply(learned.family),
        "proofs": [
            {"name": proof.name, "status": proof.status.value, "reason": proof.reason or None}
            for proof in learned.proofs
        ],
        "notes": list(learned.notes),
    }
