"""Loads a transformers tokenizer. Code that comes with a model is never run."""

import os
from functools import cache
from pathlib import Path

from streamcheck.errors import StreamcheckError
from streamcheck.model.tokens import TokenTable, UserTokenizer
from streamcheck.model.wording import shorten
from streamcheck_parsers.token_bytes import PretrainedVocabulary


def open_user_tokenizer(name: str) -> tuple[UserTokenizer, TokenTable]:
    """Load the tokenizer that `--tokenizer` names, with a new table of its added tokens."""
    vocabulary = load_tokenizer(name)
    table = TokenTable(vocabulary.source)
    table.add(vocabulary.added_tokens())
    return UserTokenizer(_location_of(name), vocabulary.tokens_of, vocabulary.end_token), table


@cache
def load_tokenizer(name: str) -> PretrainedVocabulary:
    """Load from a folder, from a file in it, or by name from the Hugging Face Hub."""
    location = _location_of(name)
    is_local = os.path.isdir(location)  # noqa: PTH112 - pathlib can raise for an odd name.
    if not is_local and name.startswith(("/", ".", "~")):
        raise StreamcheckError(f"cannot load the tokenizer {name}: no such folder")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(location, trust_remote_code=False)
        # Recordings get shared, so they hold a folder's name and not its path.
        return PretrainedVocabulary(tokenizer, Path(location).name if is_local else name)
    except Exception as error:  # transformers raises many types, and the user's fix is the same.
        reason = shorten(str(error).strip().partition("\n")[0], 200)
        raise StreamcheckError(f"cannot load the tokenizer {name}: {reason}") from error


def _location_of(name: str) -> str:
    """Return the folder that a path names, or that holds the file. A Hub name stays as it is."""
    path = os.path.abspath(os.path.expanduser(name))  # noqa: PTH100, PTH111 - These never raise.
    folder = str(Path(path).parent) if os.path.isfile(path) else path  # noqa: PTH113
    return folder if os.path.isdir(folder) else name  # noqa: PTH112
