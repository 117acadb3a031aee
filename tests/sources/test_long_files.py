"""A long file is read in pieces for `check`, which must find the same as in the whole file."""

import gzip

import pytest
from msgspec.structs import replace

from benchmarks.long_stream import long_events, write_long_recording
from streamcheck.analysis.check import check
from streamcheck.analysis.report import to_report
from streamcheck.errors import StreamcheckError
from streamcheck.sources import files
from streamcheck.sources.loading import Loader
from tests.streams import FAMILIES

SSE = "".join(long_events(400, top_logprobs=5, has_ids=False)).encode()
EVENTS = SSE.splitlines(keepends=True)


def _with_event(event):
    return b"".join([*EVENTS[:400], event, *EVENTS[400:]])


def _read_both_ways(path, monkeypatch):
    monkeypatch.setattr(files, "LONG_FILE_BYTES", 1000)
    whole, in_pieces = (Loader(FAMILIES, keeps_events=k).load_all(str(path)) for k in (True, False))
    reports = [[to_report(check(each, FAMILIES)) for each in side] for side in (whole, in_pieces)]
    assert reports[0] == reports[1]
    for one, other in zip(whole, in_pieces, strict=True):
        assert [replace(c, raw=b"") for c in one.chunks] == [
            replace(c, raw=b"") for c in other.chunks
        ]
    return sum(not chunk.raw for each in in_pieces for chunk in each.chunks)


@pytest.mark.parametrize(
    ("data", "forgets"),
    [
        pytest.param(SSE, True, id="clean"),
        pytest.param(SSE.replace(b"\n", b"\r\n"), True, id="crlf"),
        pytest.param(SSE[:-5000], True, id="truncated"),
        pytest.param(_with_event(b'data: {"error": {"message": "no"}}\n\n'), False, id="error"),
        pytest.param(_with_event(b'data: {"what": {"text": "lost"}}\n\n'), False, id="unknown"),
        pytest.param(SSE + SSE.replace(b"chatcmpl-", b"other-"), False, id="two streams"),
        pytest.param(gzip.compress(SSE), False, id="gzip"),
        pytest.param(SSE.decode().encode("utf-16-le"), False, id="utf-16"),
    ],
)
def test_a_saved_stream(tmp_path, monkeypatch, data, forgets):
    (path := tmp_path / "saved").write_bytes(data)
    forgotten = _read_both_ways(path, monkeypatch)
    assert forgotten > 300 or not forgets


def test_a_recording_whole_truncated_or_damaged(tmp_path, monkeypatch):
    write_long_recording(path := tmp_path / "long.jsonl", 400, top_logprobs=5)
    lines = path.read_bytes().splitlines(keepends=True)
    assert _read_both_ways(path, monkeypatch) > 300
    path.write_bytes(b"".join(lines)[:-5000] + b"\n" * 200_000)
    assert _read_both_ways(path, monkeypatch) > 300
    path.write_bytes(b"".join([*lines[:350], b"oops\n", *lines[350:]]))
    with pytest.raises(StreamcheckError, match="line 351 of the recording is damaged"):
        Loader(FAMILIES, keeps_events=False).load(str(path))


def test_a_recording_of_only_text_keeps_the_events_at_its_ends(tmp_path, monkeypatch):
    write_long_recording(path := tmp_path / "long.jsonl", 1000, has_token_texts=False)
    for lines in (all_lines := path.read_bytes().splitlines(keepends=True), all_lines[:600]):
        path.write_bytes(b"".join(lines))
        assert _read_both_ways(path, monkeypatch) > 500
        chunks = Loader(FAMILIES, keeps_events=False).load(str(path)).chunks
        assert all(chunk.raw for chunk in [*chunks[:16], *chunks[-16:]])
