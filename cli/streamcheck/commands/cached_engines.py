"""`parsers --cached` and `parsers --remove`, which list and delete the installed releases."""

from collections.abc import Sequence

from streamcheck.commands import options
from streamcheck.engines.cache import Install, cached_installs
from streamcheck.engines.specs import parse_engine_name
from streamcheck.errors import StreamcheckError
from streamcheck.user_cache import cache_folder
from streamcheck.views.console import Terminal, working
from streamcheck.views.json_lines import show_json


def list_cached(output: options.Format) -> None:
    out, installs = Terminal(), cached_installs()
    for install in installs:
        _show(out, install, output)
    if output is not options.Format.JSON:
        out.paragraph(
            f"They are in {cache_folder()}. To delete one: streamcheck parsers --remove "
            f"{installs[0].engine}@{installs[0].version}"
            if installs
            else f"No engine is cached in {cache_folder()}. A spec such as vllm@0.35.0:hermes "
            "installs one there."
        )


def remove_cached(releases: Sequence[str], output: options.Format) -> None:
    """Nothing is deleted unless every name matches something."""
    out = Terminal()
    for install in dict.fromkeys([each for typed in releases for each in _matching(typed)]):
        _show(out, install, output)
        install.remove(working)


def _matching(typed: str) -> list[Install]:
    if typed == "all":
        return cached_installs()
    engine, where = parse_engine_name(typed)
    of_engine = (each for each in cached_installs() if each.engine == engine)
    if found := [each for each in of_engine if where.removeprefix("v") in ("", each.version)]:
        return found
    raise StreamcheckError(f"{typed} is not cached: `streamcheck parsers --cached` lists what is")


def _show(out: Terminal, install: Install, output: options.Format) -> None:
    name, size = f"{install.engine}@{install.version}", install.size()
    kind = "small" if install.is_small else "full"
    if output is options.Format.JSON:
        facts = {"bytes": size, "ready": install.is_ready, "path": str(install.folder)}
        show_json(out, {"name": name, "install": kind, **facts})
    else:
        state = "" if install.is_ready else "  interrupted"
        out.paragraph(f"{name:20} {kind:5} {size / 1e6:7,.0f} MB{state}")
