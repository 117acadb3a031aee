"""What is kept of a tokenizer between commands."""

import os
import shutil
from pathlib import Path

import pytest

from streamcheck.families import builtin_families
from streamcheck.families.definition import to_definition
from streamcheck.learning import fitting
from streamcheck.sources.family_options import families_for
from streamcheck.tokens import pretrained, remembering


@pytest.fixture
def model(tokenizer_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMCHECK_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(tokenizer_folder, tmp_path / "model")


def _in_a_new_command(model):
    """Return the vocabulary, and whether the tokenizer had to be loaded for it."""
    pretrained.load_tokenizer.cache_clear()
    pretrained.load_vocabulary.cache_clear()
    vocabulary = pretrained.load_vocabulary(str(model))
    return vocabulary, bool(pretrained.load_tokenizer.cache_info().misses)


def test_the_second_run_has_the_same_tokens_without_loading_the_tokenizer(model):
    first, was_loaded = _in_a_new_command(model)
    assert was_loaded
    (model / "notes.txt").write_text("no part of the tokenizer")
    assert _in_a_new_command(model) == (first, False)
    ids = range(-1, 1000)
    assert first.look_up(ids) == pretrained.load_tokenizer(str(model)).look_up(ids)


def test_a_changed_tokenizer_or_a_damaged_entry_is_read_again(model, tmp_path):
    _in_a_new_command(model)
    file = model / "tokenizer.json"
    file.write_text(file.read_text().replace("<think>", "<THINK>"))
    changed, _ = _in_a_new_command(model)
    assert b"<THINK>" in {token.data for token in changed.added.values()}
    [entry] = (tmp_path / "cache" / "tokenizers").iterdir()
    entry.write_bytes(entry.read_bytes()[:-50])
    assert _in_a_new_command(model) == (changed, True)


def test_a_cache_that_cannot_be_written_is_no_error(model, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert _in_a_new_command(model)[0].added


def test_a_model_on_the_hub_is_asked_about_again_after_a_day(model, tmp_path, monkeypatch):
    monkeypatch.setattr(remembering, "_revision_on_hub", lambda name: "abc")

    def remembered(value):
        return remembering.remembered("test", "org/model", [], str, lambda: value)

    assert [remembered("old"), remembered("new")] == ["old", "old"]
    os.utime(next((tmp_path / "cache" / "tokenizers").iterdir()), (0, 0))
    assert remembered("new") == "new"


def test_the_templates_family_is_learned_once(model, monkeypatch):
    shutil.copy(
        Path(__file__).parents[2] / "examples/new_model.jinja", model / "chat_template.jinja"
    )
    first = families_for(None, str(model), print).learned
    assert first not in (None, *builtin_families())
    monkeypatch.delattr(fitting, "try_learning")
    assert to_definition(families_for(None, str(model), print).learned) == to_definition(first)
