"""Learning a template, against the least that it must do: import Jinja and render the probes."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure, paired, python
from streamcheck.learning.learn import learn
from streamcheck.learning.sandbox import PROGRAM, sandboxed
from streamcheck.learning.template import ChatTemplate, Conversation, Rendered

EXAMPLE = Path(__file__).parents[1] / "examples/new_model.jinja"
# Each program times itself in a new process, so that neither finds anything compiled or imported.
# Learning includes starting the sandbox, and all that happens there.
_LEARN = """
import sys, time
from streamcheck.learning.learn import learn
from streamcheck.learning.template import ChatTemplate
started = time.perf_counter()
learn(ChatTemplate(open(sys.argv[1], encoding="utf-8").read()), "timed")
open(sys.argv[2], "w").write(str(time.perf_counter() - started))
"""
_RENDER = """
import json, runpy, sys, time
conversations = json.load(open(sys.argv[3]))
started = time.perf_counter()
program = runpy.run_path(sys.argv[4])
template = program["compile_template"](open(sys.argv[1], encoding="utf-8").read())
for each in conversations:
    program["render"](template, {"bos_token": "", "eos_token": "</s>"}, each)
open(sys.argv[2], "w").write(str(time.perf_counter() - started))
"""


def _probes(template: ChatTemplate) -> list[dict[str, object]]:
    asked: list[dict[str, object]] = []
    with sandboxed(template) as render:

        def noting(conversation: Conversation) -> Rendered:
            asked.append(conversation._asdict())
            return render(conversation)

        learn(template, "timed", noting)
    return asked


def _seconds(program: str, template: Path, timing: Path, *arguments: Path) -> float:
    python("-c", program, template, timing, *arguments)
    return float(timing.read_text())


def measure(templates: list[Path]) -> Iterator[Figure]:
    """The figure is that of the template for which it is worst."""
    figures = []
    with TemporaryDirectory() as folder:
        probes, timing = Path(folder, "probes"), Path(folder, "timing")
        for path in [EXAMPLE, *templates]:
            probes.write_text(json.dumps(_probes(ChatTemplate(path.read_text("utf-8")))))
            ours = partial(_seconds, _LEARN, path, timing)
            least = partial(_seconds, _RENDER, path, timing, probes, PROGRAM)
            figures.append(paired(path.name, ours, least, 2, rounds=7))
    worst = max(figures, key=lambda figure: figure.value)
    what = "learning a template ÷ importing Jinja and rendering the probes"
    yield worst._replace(what=what, detail=f"{worst.detail}, for {worst.what}")
