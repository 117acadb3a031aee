"""Small installs, made from a folder of wheels that imitate vLLM and its dependencies."""

import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from streamcheck.engines.cache import Install, cached_installs
from streamcheck.engines.environments import locate
from streamcheck.engines.releases import list_releases, parse_range
from streamcheck.engines.specs import EngineName
from streamcheck.errors import StreamcheckError
from streamcheck_parsers.worker.left_out import MANIFEST

RELEASE = EngineName("vllm", "0.90.0")
VLLM_FILES = {
    "vllm/__init__.py": "",
    "vllm/_C.abi3.so": "kernels",
    "vllm/_rust_tool_parser.abi3.so": "a parser",
    "vllm/kernels/attention.cuh": "",
}


def write_wheel(folder, name, version, files=(), requires=()):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = dict(files) | {
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in files))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    wheels, settings = tmp_path / "wheels", tmp_path / "uv.toml"
    wheels.mkdir()
    write_wheel(wheels, "vllm", "0.90.0", VLLM_FILES, ["torch==2.0", "xgrammar", "regex<2"])
    write_wheel(wheels, "vllm", "0.91.0", VLLM_FILES, ["no-such-kernels", "regex<2"])
    for name, version, requires in [
        *(("vllm", version, []) for version in ("0.89.0", "0.90.1", "0.92.0")),
        *(("regex", version, []) for version in ("1.0", "2.0")),
        ("torch", "2.0", ["sympy"]),
        ("sympy", "1.0", []),
        ("xgrammar", "1.0", ["torch"]),
    ]:
        write_wheel(wheels, name, version, requires=requires)
    settings.write_text(f"no-index = true\nfind-links = [{json.dumps(str(wheels))}]\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(settings))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("STREAMCHECK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def packages_in(folder):
    return {each.stem for each in folder.glob("**/site-packages/*.dist-info")}


def test_several_processes_install_the_parsers_once_and_nothing_else(cache):
    activities = []

    def progress(doing):
        activities.append(doing)
        return nullcontext()

    with ThreadPoolExecutor(3) as threads:
        found = set(threads.map(lambda _: locate(RELEASE, progress), range(3)))
    folder = cache / "vllm-0.90.0-small"
    assert [each.python for each in found] == [str(folder / "bin/python")]
    assert sum(each.startswith("installing") for each in activities) == 1
    assert packages_in(folder) == {"vllm-0.90.0", "xgrammar-1.0", "regex-1.0"}
    files = {each.name for each in folder.glob("**/site-packages/vllm/**/*") if each.is_file()}
    assert files == {"__init__.py", "_rust_tool_parser.abi3.so"}
    left_out = json.loads((folder / MANIFEST).read_text())["left_out"]
    assert left_out == {"torch": "2.0", "sympy": "1.0"}


def test_the_parsers_install_where_the_gpu_packages_do_not(cache):
    locate(EngineName("vllm", "0.91.0"), nullcontext)
    assert packages_in(cache / "vllm-0.91.0-small") == {"vllm-0.91.0", "regex-1.0"}


def test_a_cached_full_install_is_used_and_can_be_listed_and_removed(cache, cli, refused):
    full = locate(RELEASE, nullcontext, needs_full=True)
    assert "torch-2.0" in packages_in(cache / "vllm-0.90.0")
    assert locate(RELEASE, nullcontext) == full
    [listed] = map(json.loads, cli("parsers", "--cached", "--format", "json").stdout.splitlines())
    assert (listed["name"], listed["install"], listed["ready"]) == ("vllm@0.90.0", "full", True)
    assert "vllm@0.9 is not cached" in refused(
        "parsers", "--remove", "vllm", "--remove", "vllm@0.9"
    )
    assert cached_installs() == [Install("vllm", "0.90.0")]
    assert cli("parsers", "--remove", "vllm@0.90.0").returncode == 0
    assert not (cache / "vllm-0.90.0").exists()


def test_a_release_that_does_not_exist_is_refused_and_leaves_nothing(cache):
    with pytest.raises(StreamcheckError, match=r"cannot install vllm 0\.77\.0: .* Check the vers"):
        locate(EngineName("vllm", "0.77.0"), nullcontext)
    assert cached_installs() == []


def test_a_range_has_every_release_between_its_ends(cache):
    assert list_releases(parse_range("vllm@0.90..0.91.0:hermes")) == ["0.90.0", "0.90.1", "0.91.0"]
    with pytest.raises(StreamcheckError, match="fewer than two"):
        list_releases(parse_range("vllm@0.90.2..0.91.5:hermes"))


GUARDED = """
import sys
from streamcheck_parsers.worker.left_out import Guard
left_out = {"torch": "2.0", "opencv-python-headless": "4", "numba": "1"}
guard = Guard({"engine": "vllm", "version": "1", "left_out": left_out})
sys.meta_path.append(guard)
from vllm import utils
from vllm.tool_parsers import parse
try:
    parse()
except Exception as error:
    guard.note_failure(error)
print(getattr(guard.needed(), "module", None))
"""
ENGINE_UTILS = """
import torch
try:
    import numba
except ImportError:
    numba = None

@torch.compile(dynamic=True)
def twice(x):
    return 2 * x

class Layer(torch.nn.Module):
    size = torch.int32.itemsize

def is_tensor(value):
    return isinstance(value, torch.Tensor)

def zeros():
    return torch.zeros(1)

def load_image():
    import cv2

def norm(x) -> tuple[torch.Tensor, torch.Tensor]: ...

SCHEMA = torch.library.infer_schema(norm)
"""


@pytest.mark.parametrize(
    ("body", "needed"),
    [
        ("assert (utils.twice(2), utils.is_tensor(1), utils.Layer().size) == (4, False, 4)", None),
        ("import no_such_package", None),
        ("import torch; torch.pi", "torch.pi"),
        ("utils.zeros()", "torch.zeros"),
        ("utils.load_image()", "cv2"),
        ("with suppress(ImportError): import numba", "numba"),
        ("importlib.util.find_spec('numba')", "numba"),
        ("from vllm import _C", "vllm._C"),
        ("from vllm import computing", "torch"),
        ("from vllm import compiling", "numba"),
        ("raise KeyError", None),
        ("assert utils.SCHEMA.split(' -> ')[1] == '(Tensor, Tensor)'", None),
    ],
)
def test_the_guard_notices_what_a_parser_needs_and_nothing_else(tmp_path, body, needed):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/__init__.py").touch()
    (tmp_path / "vllm/utils.py").write_text(ENGINE_UTILS)
    (tmp_path / "vllm/computing.py").write_text("import torch\nBITS = torch.finfo().bits + 1")
    (tmp_path / "vllm/compiling.py").write_text("import numba")
    imports = "import importlib.util\nfrom contextlib import suppress\nfrom vllm import utils\n"
    parser = f"{imports}def parse():\n    {body}\n    print('finished', end=' ')\n"
    (tmp_path / "vllm/tool_parsers.py").write_text(parser)
    command = [sys.executable, "-c", GUARDED]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.split()
    assert printed[-1] == str(needed)
    assert body.startswith("assert") <= ("finished" in printed)
