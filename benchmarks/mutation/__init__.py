"""How many of the mutants of two of vLLM's tool parsers `diff` tells from the original.

`mutants.py` makes the mutants. `oracle.py` decides which of them can change a result, with replies
and steps of its own. Each of those is then given to `diff`, with its default replies and schedules.
"""

import sys
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from msgspec.structs import replace

from benchmarks.figures import Figure
from benchmarks.mutation.mutants import Mutant, mutants_of
from benchmarks.mutation.oracle import FORMATS, Oracle
from streamcheck.analysis.session import Session
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.engines.remote import RemoteParser
from streamcheck.errors import StreamcheckError
from streamcheck.sources.loading import Loader
from streamcheck.sweeping.comparing import diff_input
from streamcheck.sweeping.inputs import in_one_format, inputs_for_both
from streamcheck_parsers.boundary import Parser

PARSERS = {"hermes": "hermes_tool_parser.py", "deepseek_v31": "deepseekv31_tool_parser.py"}

# It registers each file beside it, and vLLM imports one only when it is asked for.
_PLUGIN = """\
import logging, re
from pathlib import Path
from vllm.tool_parsers import ToolParserManager

logging.disable()
for file in Path(__file__).parent.glob("mutant_*.py"):
    name = re.search(r"^class (\\w+)\\(ToolParser", file.read_text(encoding="utf-8"), re.M)[1]
    ToolParserManager.register_lazy_module(file.stem, file.stem, name)
"""


def measure(engine: str) -> Iterator[Figure]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "plugin.py").write_text(_PLUGIN)
        with Session([str(folder / "plugin.py")]) as session:
            originals = session.parsers([f"{engine}:none+{each}" for each in PARSERS])
            mutants = [_write_mutants(each, folder) for each in originals]
            session.pool.forget_parsers()  # The plugin then finds the files.
            for parser, own in zip(PARSERS, mutants, strict=True):
                yield _measure_one(session, engine, parser, own)


def _write_mutants(original: ParserUnderTest, folder: Path) -> dict[str, Mutant]:
    """The copies are made from the installed engine, and are never kept."""
    assert isinstance(original.runner, RemoteParser)
    parser = original.name.rpartition("+")[2]
    [file] = [
        path
        for each in original.runner.source_paths()
        if (path := Path(each, PARSERS[parser])).exists()
    ]
    mutants = mutants_of(file.read_text(encoding="utf-8"))
    by_name = {f"mutant_{parser}_{number}": each for number, each in enumerate(mutants)}
    for name, mutant in by_name.items():
        (folder / f"{name}.py").write_text(mutant.source, encoding="utf-8")
    return by_name


def _measure_one(session: Session, engine: str, parser: str, mutants: dict[str, Mutant]) -> Figure:
    [original] = session.parsers([f"{engine}:none+{parser}"])
    oracle, loader = Oracle(FORMATS[parser], original), Loader(session.families)
    inputs = inputs_for_both(original, original, [], session.families)
    original = replace(original, runner=cast(Parser, _Remembering(original.runner)))
    names = [*inputs.generated, *inputs.names]
    noticed = missed = 0
    for number, (name, mutant) in enumerate(mutants.items()):
        _, copy = in_one_format([original, *session.parsers([f"{engine}:none+{name}"])])
        witness = oracle.witness(copy)
        if number == 0:  # It is the copy with no mutation, which neither may tell apart.
            assert not witness, witness
            assert not _diff_notices(original, copy, names, loader), names[0]
        elif witness and _diff_notices(original, copy, names, loader):
            noticed += 1
        elif witness:
            missed += 1
            print(f"missed: {parser}, {mutant.description}: {witness}", file=sys.stderr)
        if sys.stderr.isatty() or number % 25 == 0:
            print(f"{parser}: {number} of {len(mutants) - 1} mutants", file=sys.stderr)
    detail = f"{noticed} of {noticed + missed} noticed, among {len(mutants) - 1} mutants"
    what = f"% of the mutants of {parser} that change a result and that diff misses"
    return Figure(what, 100 * missed / (noticed + missed), 5, detail)


class _Remembering:
    """The original is asked the same for every mutant, so its answers are kept."""

    def __init__(self, runner: Parser) -> None:
        self._runner = runner
        self._answers: dict[tuple[str, bytes], Any] = {}

    def __getattr__(self, method: str) -> Any:
        def call(*arguments: object) -> Any:
            key = method, sha256(repr(arguments).encode()).digest()
            if key not in self._answers:
                self._answers[key] = getattr(self._runner, method)(*arguments)
            return self._answers[key]

        return call


def _diff_notices(
    original: ParserUnderTest, mutant: ParserUnderTest, names: list[str], loader: Loader
) -> bool:
    """Run diff's inputs until one shows a change. That one goes first for the next mutant."""
    for name in names:
        try:
            loaded = loader.load(name)
            result = diff_input(loaded, original, mutant, loader.families, is_quick=True)
        except StreamcheckError as error:
            if mutant.name not in str(error):
                raise
            return True  # The mutant cannot be built, so diff exits with 2 and names it.
        if result.changes:
            names.insert(0, names.pop(names.index(name)))
            return True
    return False
