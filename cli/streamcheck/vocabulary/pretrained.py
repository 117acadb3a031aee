"""Token bytes from a transformers tokenizer. No code that a model brings is ever run."""

import os
from functools import cache
from pathlib import Path

from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import shorten
from streamcheck_parsers.spelling import Pretrained


def tokenizer_location(name: str) -> str:
    """Return the folder that a path to it, or to a file in it, means. A Hub name stays as it is."""
    path = os.path.abspath(os.path.expanduser(name))  # noqa: PTH100, PTH111 - these never raise
    folder = str(Path(path).parent) if os.path.isfile(path) else path  # noqa: PTH113
    return folder if os.path.isdir(folder) else name  # noqa: PTH112


@cache
def load_tokenizer(name: str) -> Pretrained:
    """Load from a folder, from a file in it, or by name from the Hugging Face Hub."""
    location = tokenizer_location(name)
    local = os.path.isdir(location)  # noqa: PTH112
    if not local and name.startswith(("/", ".", "~")):
        raise StreamcheckError(f"cannot load the tokenizer {name}: no such folder")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(location, trust_remote_code=False)
        # A recording travels, so it names a folder without the way to it.
        return Pretrained(tokenizer, Path(location).name if local else name)
    except Exception as error:  # transformers raises nearly every kind, and the cure is the same.
        reason = shorten(str(error).strip().partition("\n")[0], 200)
        raise StreamcheckError(f"cannot load the tokenizer {name}: {reason}") from error
