import pytest

from tests.sources.pasting import check_all


@pytest.fixture
def paste(tmp_path):
    """Save a text or bytes as the file `paste`, and return a report for each stream in it."""

    def run(text, **options):
        (tmp_path / "paste").write_bytes(text.encode() if isinstance(text, str) else text)
        return check_all(tmp_path / "paste", **options)

    return run


@pytest.fixture
def printed(cli, tmp_path):
    """Return what `check` prints for a text, on one line."""

    def run(text, *arguments):
        (tmp_path / "paste").write_text(text)
        return " ".join(cli("check", "paste", *arguments).stdout.split())

    return run
