import pytest

import streamcheck


@pytest.fixture(scope="package")
def shared():
    """One worker runs the parsers of all these tests."""
    with streamcheck.Session() as session:
        yield session
