"""Starts the private server that a spec names."""

from contextlib import ExitStack
from importlib import import_module

from streamcheck.engines.parser_under_test import EngineParsers, ParserUnderTest
from streamcheck.engines.servers.process import PrivateServer, is_version
from streamcheck.engines.servers.server_parser import ServerParser
from streamcheck.engines.specs import SERVERS, EngineSpec
from streamcheck_parsers.boundary import ParserNames, Unreplayable
from streamcheck_parsers.family_table import FamilyTable


def open_server_parser(
    spec: EngineSpec, families: FamilyTable, cleanup: ExitStack
) -> ParserUnderTest:
    """`cleanup` ends the server and deletes its files."""
    engine, where = spec.name
    module, _, class_name = SERVERS[engine][0].partition(".")
    server = PrivateServer()
    cleanup.callback(server.close)
    parser: ServerParser = getattr(import_module(f"{__package__}.{module}"), class_name)(
        server, spec.name, spec.parsers, families
    )
    if is_version(where) and where.removeprefix("b") != parser.version:
        raise Unreplayable(
            f"the installed {engine} is {parser.version}: install {where}, and name it as "
            f"{engine}@PATH"
        )
    config = parser.config
    # If its formats are not known, it is expected to parse all the markup of any reply.
    reasoning, tool = (bool(each or not config.family) for each in (config.reasoning, config.calls))
    names = ParserNames(parser.label if reasoning else None, parser.label if tool else None)
    name = f"{engine}@{parser.version}:{parser.label}"
    return ParserUnderTest(name, parser, config, EngineParsers(engine, names, ()))
