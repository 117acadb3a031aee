"""A sweep, and `check` of a folder, with two jobs against one."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure, paired, timed
from benchmarks.long_stream import write_long_recording
from benchmarks.watch import Watched, watched
from streamcheck.sources.samples import SAMPLES, read_sample

_RECORDINGS = 2000
_TARGET = 0.6
_ROUNDS = 3


def measure_sweep(engine: str) -> Iterator[Figure]:
    """Under `--watch`, the sweep after a save is the whole sweep without the engine's import."""

    def again(sweep: Watched) -> float:
        sweep.save()
        return sweep.finish_sweep()

    with watched(engine, "--jobs", "1") as one:
        cold_with_one = one.finish_sweep()
        with watched(engine, "--jobs", "2") as two:
            cold = two.finish_sweep() / cold_with_one
            what = "a sweep of a loaded engine with two jobs ÷ one"
            figure = paired(what, lambda: again(two), lambda: again(one), _TARGET, _ROUNDS)
    yield figure._replace(detail=f"{figure.detail}; with the import, {cold:.2f}")


def measure_check() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        write_long_recording(longer := Path(folder, "0000.jsonl"), 200)
        contents = [longer.read_bytes(), *map(read_sample, SAMPLES)]
        for number in range(_RECORDINGS):
            Path(folder, f"{number:04}.jsonl").write_bytes(contents[number % len(contents)])
        two, one = (
            timed("-m", "streamcheck", "check", folder, "--jobs", count, exit_code=1)
            for count in "21"
        )
        yield paired("check of 2,000 recordings with two jobs ÷ one", two, one, _TARGET, _ROUNDS)
