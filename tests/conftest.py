import gc
import os
import re
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from hypothesis import settings
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from streamcheck.jobs.cores import free_cores
from tests.forking import Forker
from tests.mock_server import MockServer
from tests.rig.script import REPLIES
from tests.streams import EOS, MARKERS

_FOR_EVERY_COMMAND = {"HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1"}
_PROGRESS_LINE = re.compile(r"^.*: [\d,]+ of [\d,]+\n", re.MULTILINE)
"""Whether a command prints these depends on how busy the machine is."""

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=300
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=1200)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers(config):
    """Only the whole default suite uses every core. Real engines must run one test at a time."""
    is_whole_suite = config.option.markexpr.startswith("not engine") and config.args == ["tests"]
    # Many tests wait for a server or a timeout, and the extra worker uses that time.
    return free_cores() + 1 if is_whole_suite else 0


def pytest_collection_finish():
    """Otherwise each full collection goes through all the tests and all that they import."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _own_environment(request, monkeypatch, tmp_path_factory):
    for name in (
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        "COLUMNS",
        "FORCE_COLOR",
        "NO_COLOR",
        "VIRTUAL_ENV",
        "CONDA_PREFIX",
        # Loading a tokenizer sets these, and `Forker` would then refuse every later command.
        "HF_HUB_VERBOSITY",
        "HF_HUB_DISABLE_PROGRESS_BARS",
    ):
        monkeypatch.delenv(name, raising=False)
    # Compiling every import again would triple the time of each command that a test runs.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    if not request.node.get_closest_marker("engine"):
        monkeypatch.setenv("STREAMCHECK_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")


@pytest.fixture(scope="session")
def forker():
    """None where a process cannot fork."""
    if not hasattr(os, "fork"):
        yield None
        return
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    with closing(Forker(environment | _FOR_EVERY_COMMAND)) as started:
        yield started


@pytest.fixture
def cli(tmp_path, forker):
    """Run the real command in a folder of its own, with no way to the Hub."""

    def run(*arguments, stdin="", **variables):
        arguments = list(map(str, arguments))
        environment = os.environ | _FOR_EVERY_COMMAND | {k: str(v) for k, v in variables.items()}
        done = forker and forker.run(arguments, stdin, tmp_path, environment)
        done = done or subprocess.run(
            [sys.executable, "-m", "streamcheck", *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            cwd=tmp_path,
            env=environment,
            timeout=600,
        )
        assert "Traceback" not in done.stderr, done.stderr
        done.stderr = _PROGRESS_LINE.sub("", done.stderr)
        return done

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must give one line and exit 2, and return that line."""

    def run(*arguments, **variables):
        done = cli(*arguments, **variables)
        assert (done.returncode, done.stdout) == (2, ""), done
        [line] = done.stderr.splitlines()
        return line

    return run


@pytest.fixture(scope="session")
def tokenizer():
    """A byte-level tokenizer that has only seen ASCII, so that it splits every other character."""
    built = Tokenizer(models.BPE())
    built.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    built.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|im_start|>", EOS],
        show_progress=False,
    )
    texts = [reply.encode("ascii", "ignore").decode() for [reply, *_] in REPLIES.values()]
    built.train_from_iterator(texts, trainer)
    built.add_tokens(list(MARKERS))
    return built


@pytest.fixture(scope="session")
def tokenizer_folder(tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizers") / "small"
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return folder


@pytest.fixture
def server(tokenizer):
    with MockServer(tokenizer) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.released.set()
        mock.shutdown()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI a skip is a failure: it would hide an engine that did not install."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
