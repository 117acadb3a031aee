import pytest

from streamcheck.errors import StreamcheckError
from streamcheck.sources.chat_templates import open_template, template_of_model


def test_an_empty_gguf_file_in_a_folder_is_refused(tmp_path):
    (tmp_path / "model.gguf").touch()
    with pytest.raises(StreamcheckError, match="truncated or damaged"):
        open_template(str(tmp_path), None)
    assert template_of_model(str(tmp_path)) is None


def test_a_dangling_link_to_a_gguf_file_is_refused(tmp_path):
    (tmp_path / "model.gguf").symlink_to(tmp_path / "deleted")
    with pytest.raises(StreamcheckError, match=r"cannot read model\.gguf: No such file"):
        open_template(str(tmp_path), None)
