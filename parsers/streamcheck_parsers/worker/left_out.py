"""Lets an engine import from a small install, and notices when that could change a result.

An engine imports torch in nearly every module, although its parsers never use it. In a small
install, every name in torch is a placeholder: a class that can be subclassed, called or used as a
decorator, and does nothing. Any other package that was left out is simply missing.

Neither may change a delta. So `Guard` watches for three things:

- A parser's own code reads a placeholder, or anything calls one other than to define a module.
- The import of a package that was left out fails, and the error reaches a parser's own code. It
  counts even if the parser catches it, since it would then behave unlike it does on a server.
- A module of the engine fails to import, as when it computes with what a placeholder returned.

The worker asks the guard after each call. If it saw one, the call's result is thrown away, and
streamcheck repeats the call in a full install.
"""

import json
import os
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple, get_args

from streamcheck_parsers.worker.transformers_index import IndexCache

MANIFEST = "left-out.json"
"""The file that makes a virtual environment a small install."""

_PLACEHOLDER_PACKAGES = ("torch", "torchvision", "torchaudio")
_ENGINE_CODE = re.compile(r"(vllm|sglang)(\.|$)")
_PARSER_CODE = re.compile(
    r"(vllm\.(parser|reasoning|tool_parsers)|sglang\.srt\.(parser|function_call))(\.|$)"
)
_MODULES_NAMED_OTHERWISE = {"cv2": "opencv", "google": "protobuf"}
_ITEM_SIZES = {"int32": 4, "int64": 8, "float32": 4}
"""vLLM computes with these while it is imported."""
_FALSE_ON_A_SERVER_TOO = ("torch.distributed.is_initialized",)
"""vLLM's logger asks this. The process that runs a server's parsers joins no process group."""


class Needed(NamedTuple):
    """The worker's answer to a call that needed something which a small install leaves out."""

    module: str
    engine: str
    version: str


class Guard:
    """An import hook. It comes last, so it is asked only for modules that are not installed."""

    def __init__(self, manifest: Mapping[str, Any]) -> None:
        self._engine, self._version = manifest["engine"], manifest["version"]
        self._left_out: Mapping[str, str] = manifest["left_out"]
        self._used: str | None = None
        self._failed_imports: list[ModuleNotFoundError] = []

    def needed(self) -> Needed | None:
        """Return what the calls so far have needed of the full install, if anything."""
        for error in self._failed_imports:
            # A traceback has every frame that the error passed, up to the one that caught it.
            if any(_is_parser_code(frame) for frame, _ in traceback.walk_tb(error.__traceback__)):
                self._used = self._used or error.name
        self._failed_imports.clear()
        return Needed(self._used, self._engine, self._version) if self._used else None

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name.partition(".")[0] in _PLACEHOLDER_PACKAGES:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if not self._was_left_out(name):
            return None
        frames = list(_callers())
        if _is_parser_code(next(f for f in frames if "importlib" not in _module_of(f))):
            self._used = self._used or name
        # Otherwise this is `find_spec`, which only asks whether the package is there.
        if any(frame.f_code.co_name == "_find_and_load_unlocked" for frame in frames[:2]):
            self._failed_imports.append(ModuleNotFoundError(f"No module named {name!r}", name=name))
            raise self._failed_imports[-1]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        placeholder = _placeholder(spec.name, self)
        vars(module).update(
            __getattr__=lambda name: getattr(placeholder, name),
            __version__=self._left_out.get(spec.name, "0"),
            __file__=__file__,
        )
        return module

    def exec_module(self, module: ModuleType) -> None:
        pass

    def note_read(self, name: str) -> None:
        if _is_parser_code(next(_callers())):
            self._used = self._used or name

    def note_call(self, name: str) -> None:
        if name in _FALSE_ON_A_SERVER_TOO:
            return
        for frame in _callers():
            if _is_parser_code(frame):
                self._used = self._used or name
            if frame.f_code.co_name == "<module>":
                return

    def note_failure(self, error: BaseException) -> None:
        """Ask for the full install if the error came from importing one of the engine's modules.

        The likely cause is torch's placeholder, unless a package was missing. An error in importing
        a parser's own module is that parser's fault, and does not count.
        """
        frames = [frame for frame, _ in traceback.walk_tb((error.__cause__ or error).__traceback__)]
        modules = [_module_of(frame) for frame in frames if frame.f_code.co_name == "<module>"]
        failed = modules[-1] if modules else ""
        if _ENGINE_CODE.match(failed) and not _PARSER_CODE.match(failed) and not self.needed():
            self._used = "torch"

    def _was_left_out(self, module: str) -> bool:
        """A package's modules are not known until it is installed, but its name holds theirs."""
        if "." in module:  # Of the engine itself, only compiled extensions are left out.
            return bool(_ENGINE_CODE.match(module)) and module.rpartition(".")[2].startswith("_")
        word = _MODULES_NAMED_OTHERWISE.get(module, module).lower().replace("_", "-")
        pattern = re.compile(rf"(^|-|^py){re.escape(word)}(io)?(-|$)")
        return any(map(pattern.search, self._left_out))


def install_guard() -> Guard | None:
    """Start to guard this interpreter, if it is that of a small install."""
    manifest = Path(sys.prefix, MANIFEST)
    if not manifest.exists():
        return None
    guard = Guard(json.loads(manifest.read_text(encoding="utf-8")))
    # xgrammar's bindings would try to compile an extension for torch, each time they are imported.
    os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"
    sys.meta_path.insert(0, IndexCache())
    # transformers looks for torch once, and must do so before there is a placeholder to find.
    import_module("transformers.utils").is_torch_available()
    sys.meta_path.append(guard)
    return guard


def _callers() -> Iterator[FrameType]:
    """Yield the frames of the call stack that are not this module's, from the innermost."""
    frames = traceback.walk_stack(sys._getframe())
    return (frame for frame, _ in frames if frame.f_globals is not globals())


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_parser_code(frame: FrameType) -> bool:
    """That is the engine's parsers, our drivers, and plugins, which are not installed packages."""
    if _ENGINE_CODE.match(_module_of(frame)):
        return bool(_PARSER_CODE.match(_module_of(frame)))
    is_driver = _module_of(frame).startswith("streamcheck_parsers.drivers")
    file = frame.f_globals.get("__file__") or sys.prefix
    return is_driver or not (file.startswith((sys.prefix, sys.base_prefix)) or file == __file__)


class _Placeholder(type):
    """The type of each placeholder. A class that the engine derives from one works as usual."""

    _path: str
    _guard: Guard
    _members: dict[str, "_Placeholder"]

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") or "_guard" not in vars(cls):
            raise AttributeError(name)
        cls._guard.note_read(f"{cls._path}.{name}")
        if name == "itemsize" and cls.__name__ in _ITEM_SIZES:
            return _ITEM_SIZES[cls.__name__]
        if name not in cls._members:
            cls._members[name] = _placeholder(f"{cls._path}.{name}", cls._guard)
        return cls._members[name]

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        if "_guard" not in vars(cls):
            return super().__call__(*arguments, **keywords)
        cls._guard.note_call(cls._path)
        if cls.__name__ == "infer_schema":
            return _schema_of(arguments[0])
        is_decorator = len(arguments) == 1 and isinstance(arguments[0], FunctionType)
        return arguments[0] if is_decorator else cls

    def __bool__(cls) -> bool:
        """So `torch.cuda.is_available()` and the like are false."""
        return "_guard" not in vars(cls)

    def __iter__(cls) -> Iterator[Any]:
        return iter(())

    def __getitem__(cls, key: object) -> Any:
        return cls

    def __setitem__(cls, key: object, value: object) -> None:
        pass

    def __enter__(cls) -> Any:
        return cls

    def __exit__(cls, *_: object) -> None:
        pass


def _schema_of(function: object) -> str:
    """vLLM appends an operator's schema to its name, and 0.21.0 counts the tensors it returns."""
    outputs = get_args(getattr(function, "__annotations__", {}).get("return")) or [None]
    return f"() -> ({', '.join('Tensor' for _ in outputs)})"


def _placeholder(path: str, guard: Guard) -> _Placeholder:
    members = {"_path": path, "_guard": guard, "_members": {}}
    return _Placeholder(path.rpartition(".")[2], (), members)
