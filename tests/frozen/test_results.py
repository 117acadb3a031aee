import json

import pytest

from tests.frozen.results import COMMANDS, RESULTS, run


def without_new_keys(value, frozen):
    """A later release may add keys to the JSON, so only those that were frozen are compared."""
    if isinstance(value, dict) and isinstance(frozen, dict):
        return {key: without_new_keys(value[key], frozen[key]) for key in value if key in frozen}
    if isinstance(value, list) and isinstance(frozen, list) and len(value) == len(frozen):
        return list(map(without_new_keys, value, frozen))
    return value


@pytest.mark.parametrize("name", COMMANDS)
def test_the_json_is_what_was_frozen(name):
    lines = (RESULTS / f"{name}.jsonl").read_bytes().splitlines()
    for result, frozen in zip(run(name), map(json.loads, lines), strict=True):
        assert without_new_keys(result, frozen) == frozen
