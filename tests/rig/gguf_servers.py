"""Installs llama.cpp and Ollama from conda-forge, and serves the scripted GGUF models with them."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from tests.rig.gguf_model import HERE, REPLIES, write_named_model
from tests.rig.servers import CACHE, free_port, running

VERSIONS = {"llama.cpp": "9222", "ollama": "0.24.0"}


def programs(package):
    """Each gets a prefix of its own: Ollama aborts if it finds llama.cpp's libraries."""
    version = VERSIONS[package]
    prefix = CACHE / f"{package}-{version}"
    if not (prefix / "ready").exists():
        assert shutil.which("micromamba"), f"micromamba is needed to install {package}"
        shutil.rmtree(prefix, ignore_errors=True)
        options = ["--quiet", "--yes", "--prefix", prefix, "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, f"{package}={version}=cpu*"], check=True)
        (prefix / "ready").touch()
    return prefix / "bin"


@contextmanager
def serving_llama_cpp(folder, reply, *flags):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    model = write_named_model(folder, reply)
    command = [programs("llama.cpp") / "llama-server", "--model", model, "--jinja"]
    command += ["--alias", reply, "--threads", "1", "--host", "127.0.0.1", "--port", str(port)]
    with running(f"llama.cpp-{reply}", [*command, *flags], {}, f"{url}/health"):
        yield url


@contextmanager
def serving_ollama(folder, names=tuple(REPLIES)):
    """It has each of these scripted models, by that name."""
    url = f"http://127.0.0.1:{free_port()}"
    ollama = programs("ollama") / "ollama"
    variables = {"HOME": str(folder), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    template = (HERE / "ollama_template.txt").read_text()
    with running("ollama", [ollama, "serve"], variables, url):
        for name in names:
            model = write_named_model(folder, name)
            parameters = "PARAMETER num_thread 1\nPARAMETER repeat_penalty 1"
            recipe = f'FROM {model}\n{parameters}\nTEMPLATE """{template}"""'
            (folder / "Modelfile").write_text(recipe)
            subprocess.run(
                [ollama, "create", name],
                cwd=folder,
                env=os.environ | variables,
                capture_output=True,
                check=True,
            )
        yield url
