"""The debugger on 100,000 chunks against the sample."""

import asyncio
import multiprocessing
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks.figures import Figure, against
from benchmarks.long_stream import write_long_recording
from streamcheck.analysis.session import Session
from streamcheck.sources.loading import Loader
from streamcheck.sources.samples import DEFAULT
from streamcheck.tui.app import Debugger
from streamcheck.tui.background import Background, Settings
from streamcheck.tui.main_view import MainView

CHUNKS = 100_000
ROUNDS = 5
MOVES = 20


async def until(condition: Callable[[], object]) -> None:
    while not condition():
        await asyncio.sleep(0.002)


async def drawn(view: MainView) -> None:
    done = asyncio.Event()
    view.call_after_refresh(done.set)
    await done.wait()


async def move(app: Debugger, view: MainView, key: str) -> float:
    row, started = view.row, perf_counter()
    app.simulate_key(key)
    await until(lambda: view.row != row)
    await drawn(view)
    return perf_counter() - started


async def _measure(file: str) -> tuple[float, float]:
    """Time the first screen from the app's making, and a key from its press to its drawing."""
    with Session() as session:
        started = perf_counter()
        app = Debugger(
            Background(session, Loader(session.families)), [file], Settings(specs=("qwen3",))
        )
        async with app.run_test(size=(160, 50)):
            view = app.query_one(MainView)
            await until(lambda: view.outline)
            await drawn(view)
            first_screen = perf_counter() - started
            await until(lambda: view.outline and view.outline.is_complete)
            view.table.lines.go(view.table.lines.count // 2)
            await asyncio.sleep(2)
            return first_screen, median([await move(app, view, key) for key in "jk" * (MOVES // 2)])


def measure_once(file: str) -> tuple[float, float]:
    return asyncio.run(_measure(file))


def measure() -> Iterator[Figure]:
    fresh = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        long = Path(folder, "long.jsonl")
        write_long_recording(long, CHUNKS)
        with ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as processes:
            runs = list(processes.map(measure_once, [DEFAULT, str(long)] * ROUNDS))
    for n, (what, target) in enumerate([("first screen", 3), ("cursor move", 2)]):
        sample, large = (median(run[n] for run in runs[side::2]) for side in (0, 1))
        name = f"the debugger's {what} in 100,000 chunks ÷ the sample's"
        yield against(name, large, sample, target)
