"""What `--help` shows at 80 columns."""

import inspect
import re
import shlex
from importlib import import_module

import pytest

from streamcheck.commands import COMMANDS


def docstring_of(name):
    return inspect.getdoc(getattr(import_module(f"streamcheck.commands.{COMMANDS[name]}"), name))


def test_each_command_is_listed_with_its_whole_summary(cli):
    lines = [line.split(maxsplit=1) for line in cli("--help", COLUMNS=80).stdout.splitlines()]
    for name in COMMANDS:
        assert [name, docstring_of(name).partition("\n")[0]] in lines


@pytest.mark.parametrize("name", COMMANDS)
def test_a_page_fits_and_its_options_have_topics_and_its_examples_can_be_pasted(cli, name):
    page = cli(name, "--help", COLUMNS=80).stdout
    assert max(map(len, page.splitlines())) <= 80
    without_topic = re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", page.partition("Other options:")[2])
    assert set(without_topic) <= {"--jobs", "--check-timeout", "--help"}
    shown = page.partition("Examples:\n")[2].partition("\n\n")[0].replace("\\\n", "").splitlines()
    written = re.findall(r"(?m)^Example: (.*)", docstring_of(name))
    assert list(map(shlex.split, shown)) == list(map(shlex.split, written)) != []
