"""Turns the SOURCE of `--family` into a family, by name, from a file or by learning a template."""

import os
import re
from collections.abc import Callable

from streamcheck.errors import StreamcheckError
from streamcheck.families.files import read_family_file
from streamcheck.learning.learn import Learned, learn
from streamcheck.learning.proof import Status
from streamcheck.sources.chat_templates import model_name, open_template, read_text
from streamcheck.sources.files import STDIN, errors_naming, user_path
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.names import suggest

_LINE_OF_FAMILY_FILE = re.compile(r"^\s*(\[\[?(calls|reasoning)\]|based_on\s*=)", re.MULTILINE)


def open_family(
    source: str, families: FamilyTable, tokenizer: str | None, notify: Callable[[str], None]
) -> Family:
    """Open a source that is not a built-in name. `notify` is told what a template leaves open."""
    is_path = os.path.lexists(user_path(source)) or "/" in source or "." in source
    if not (source and (source == STDIN or is_path)):
        advice = suggest(source, (family.name for family in families))
        advice = advice if advice.endswith("?") else "`streamcheck parsers` lists the families"
        raise StreamcheckError(f"{source!r} is neither a built-in family nor a file: {advice}")
    text = read_text(source)
    if text is not None and is_family_file(source, text):
        return read_family_file(text, source, model_name(source))
    learned = learn_source(source, text, tokenizer)
    if failure := learned.essential_failure:
        raise StreamcheckError(
            f"{source}: what was learned does not read back ({failure.name}: {failure.reason}): "
            "write it to a file with `streamcheck learn -o`, and correct that"
        )
    if limitations := _limitations(learned):
        notify(f"{source}: {limitations} (`streamcheck learn` has the details)")
    return learned.family


def is_family_file(source: str, text: str) -> bool:
    is_toml = bool(_LINE_OF_FAMILY_FILE.search(text)) and "{%" not in text
    return is_toml or source.lower().endswith(".toml")


def learn_source(
    source: str, text: str | None, tokenizer: str | None, name: str | None = None
) -> Learned:
    """`text` is what `read_text` gave for the source."""
    with errors_naming(source):
        return learn(open_template(source, text, tokenizer), name or model_name(source))


def _limitations(learned: Learned) -> str:
    limitations = [f"{proof.name} does not read back" for proof in learned.failures]
    if not learned.family.reasoning:
        limitations.append("it shows no reasoning")
    elif not learned.reasoning_key:
        limitations.append("its reasoning markers are not proved")
    if not any(p.status is Status.READS_BACK and p.reply.calls for p in learned.proofs):
        limitations.append("it shows no tool calls")
    return ", and ".join(limitations)
