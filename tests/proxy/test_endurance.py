"""The proxy with a backlog, a check that never ends, few open files, and signals."""

import json
import os
import resource
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

import streamcheck
from tests.processes import descendants, eventually, running
from tests.proxying import CHAT, REQUEST, content_chunk, streamed

WHOLE = streamed(content_chunk("Hi", "stop"))
UNENDING = streamed(content_chunk("Hi"))[:-1]


def whole_or_unending(_, body):
    return UNENDING if json.loads(body).get("user") == "unending" else WHOLE


@pytest.fixture
def stuck_checkers(tmp_path, monkeypatch):
    """Make every checker process hang with the GIL, as a regex would, but without using a core."""
    code = "import ctypes, sys\nwhile sys.argv[0] == '-c': ctypes.PyDLL(None).pause()"
    (tmp_path / "sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_a_check_that_hangs_is_given_up_and_the_stream_is_kept(
    stuck_checkers, start, upstream, client
):
    upstream.answer, proxy = whole_or_unending, start("--check-timeout", "0.5", "--only-faulty")
    stuck = proxy.checker()
    for _ in range(2):
        client.post(proxy.url + CHAT, json=REQUEST)
        assert "not checked: it took more than 0.5 s" in proxy.process.stdout.readline()
    assert not running(stuck)
    assert [streamcheck.check(path).choices[0].content for path in proxy.stop()] == ["Hi", "Hi"]


def test_a_waiting_stream_holds_no_thread_and_no_open_file(stuck_checkers, start, upstream, client):
    upstream.answer, proxy = whole_or_unending, start()
    for _ in range(150):
        client.post(proxy.url + CHAT, json=REQUEST).raise_for_status()
    assert eventually(lambda: len(proxy.ended_parts()) == 150)
    for resources in ("task", "fd"):
        assert len(list(Path(f"/proc/{proxy.process.pid}", resources).iterdir())) < 40


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_after_a_signal_no_process_is_left_and_every_stream_is_accounted_for(
    stuck_checkers, start, upstream, client, cli, how
):
    upstream.answer, proxy = whole_or_unending, start()
    for _ in range(3):
        client.post(proxy.url + CHAT, json=REQUEST)
    with client.stream("POST", proxy.url + CHAT, json=REQUEST | {"user": "unending"}):
        parts = proxy.folder.glob
        assert eventually(lambda: sum(b'"wire"' in p.read_bytes() for p in parts("*.part")) == 4)
        assert eventually(lambda: len(proxy.ended_parts()) == 3)
        done = cli("check", "streams")
        assert (done.returncode, done.stdout) == (0, "")
        assert done.stderr == "streams: 4 recordings in progress in a running proxy\n"

        processes = descendants(proxy.process.pid)
        assert proxy.checker() in processes
        proxy.process.send_signal(how)
        assert proxy.process.wait(30) == (-how if how == signal.SIGKILL else 0)
    assert eventually(lambda: not any(map(running, processes)))

    start()  # Another proxy in the folder does not make the old one's files its own.
    done = cli("check", "streams")
    if how == signal.SIGKILL:
        assert "4 streams (1 unfinished): 1 with warnings, 3 with no fault" in done.stdout
        assert (done.returncode, done.stderr.count("only the start of this stream")) == (2, 1)
    else:
        assert "4 streams: 4 with no fault" in done.stdout
        assert (done.returncode, done.stderr) == (0, "")


def test_ctrl_c_waits_for_the_checks_until_it_is_pressed_again(
    stuck_checkers, start, upstream, client
):
    upstream.answer, proxy = whole_or_unending, start()
    for _ in range(20):
        client.post(proxy.url + CHAT, json=REQUEST)
    proxy.process.send_signal(signal.SIGINT)
    assert any("Ctrl-C skips them" in line for line in proxy.process.stderr)
    assert len(proxy.stop()) == 20
    assert "20 recordings kept but not checked" in proxy.stderr


def test_sigterm_ends_it_even_if_its_output_is_never_read(start, upstream, client):
    upstream.answer = lambda *_: streamed(content_chunk("word " * 100_000, "stop"))
    proxy = start("--format", "json")
    client.post(proxy.url + CHAT, json=REQUEST)
    assert eventually(lambda: list(proxy.folder.glob("*.jsonl")))
    proxy.process.terminate()
    assert proxy.process.wait(30) == 0


def test_output_to_a_full_disk_is_reported_once_and_the_recording_goes_on(start, upstream, client):
    upstream.answer = whole_or_unending
    with Path("/dev/full").open("w") as full:
        proxy = start(stdout=full)
    for _ in range(2):
        client.post(proxy.url + CHAT, json=REQUEST)
    proxy.process.send_signal(signal.SIGINT)
    assert proxy.process.stderr.read().count("cannot write the output") == 1
    assert (proxy.process.wait(30), len(list(proxy.folder.glob("*.jsonl")))) == (2, 2)


def test_idle_clients_get_one_line_and_make_way_for_a_new_one(start, upstream, client):
    upstream.answer, proxy = whole_or_unending, start(limits=[(resource.RLIMIT_NOFILE, (40, 40))])
    address = "127.0.0.1", int(proxy.url.rpartition(":")[2])
    with ExitStack() as idle_clients:
        for _ in range(8):
            idle_clients.enter_context(socket.create_connection(address))
        assert any("a higher ulimit -n" in line for line in proxy.process.stderr)
        assert client.post(proxy.url + CHAT, json=REQUEST).is_success
    assert proxy.stop()


def test_more_clients_than_the_open_files_allow_take_turns(start, upstream):
    """Each keeps its connection after its reply, and uses it again."""

    def answer(*_):
        yield from WHOLE[:-1]
        time.sleep(0.1)
        yield WHOLE[-1]

    def ask_twice(client):
        return {client.post(proxy.url + CHAT, json=REQUEST).content for _ in range(2)}

    upstream.answer, proxy = answer, start(limits=[(resource.RLIMIT_NOFILE, (64, 64))])
    with ExitStack() as stack, ThreadPoolExecutor(60) as pool:
        clients = [stack.enter_context(httpx.Client(verify=False, timeout=60)) for _ in range(60)]
        assert set().union(*pool.map(ask_twice, clients)) == {content_chunk("Hi", "stop")}
        assert len(proxy.stop()) == 120
    assert sum("no faults found" in line for line in proxy.stdout_lines) == 120


def test_a_request_waits_if_there_is_no_file_for_its_connection(start, upstream, client):
    upstream.answer = lambda *_: streamed(content_chunk("Hi", "stop"), more=["Connection: close"])
    proxy = start()
    client.post(proxy.url + CHAT, json=REQUEST)
    proxy.process.stdout.readline()
    limits = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(client.post, proxy.url + CHAT, json=REQUEST)
        assert not eventually(reply.done, seconds=1)
        resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, limits)
        assert reply.result().content == content_chunk("Hi", "stop")
    assert len(proxy.stop()) == 2


def test_the_folder_may_be_removed_while_it_runs(start, upstream, client):
    upstream.answer, proxy = whole_or_unending, start()
    subprocess.run(["rm", "-r", proxy.folder], check=True)
    client.post(proxy.url + CHAT, json=REQUEST)
    [path] = proxy.stop()
    assert os.listdir(proxy.folder) == [path.name]  # noqa: PTH208
