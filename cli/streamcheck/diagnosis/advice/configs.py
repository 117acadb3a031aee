"""Advice on a parser that is missing, or that is for another format, in each server's own terms."""

import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from streamcheck.detect.server import LLAMA_CPP, LM_STUDIO, OLLAMA, SGLANG, VLLM, ServerSoftware
from streamcheck.diagnosis.advice.common import (
    Advice,
    fix,
    newer_release,
    on_server,
    parser_spec,
    past_the_gateway,
    remove_markup,
    report_it,
)
from streamcheck.diagnosis.case import Case
from streamcheck.diagnosis.parser_names import ollama_parser, parser_flags
from streamcheck.model.cause import Cause
from streamcheck.model.diagnosis import Fix
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.rules import aborted

_REQUEST_FIELDS_THAT_SEPARATE: dict[str | None, dict[str, object]] = {
    "Groq": {"reasoning_format": "parsed"},
    "Cerebras": {"reasoning_format": "parsed"},
    "MiniMax's API": {"reasoning_split": True},
}
_OLLAMA_PARSERS_WITH_REASONING = {"qwen3": "qwen3-thinking", "lfm2": "lfm2-thinking"}
"""Each of the first names leaves the reasoning in the content, whatever the TEMPLATE says."""
_MOVES_REASONING = "The reasoning then comes in a field of its own, and not in the content."
_UNKNOWN_SERVER = " The stream does not show which server it is."


def no_reasoning_parser(case: Case, findings: Sequence[Finding]) -> Advice:
    if case.server.is_hosted:
        return unparsed_markup(case, findings)
    fixes = list(_reasoning_parser_fixes(case, findings))
    if case.evidence.request.is_set("separate_reasoning", False):
        cause = Message('The request has "separate_reasoning": false, which turns the parser off.')
        text = f'Remove "separate_reasoning" from the request. {_MOVES_REASONING}'
        return Advice("request", cause, [fix(text, request={"separate_reasoning": None})])
    if case.may_have_gateway:
        text = (
            "Either the server has no reasoning parser for this format, or a gateway joins the "
            "reasoning to the content."
        )
        merge = fix("In LiteLLM, turn merge_reasoning_content_in_choices off.")
        if case.twin and case.twin.reasoning:
            text = (
                "The non-streamed reply has its reasoning apart, so the server has the parser. "
                "A gateway rewrites the stream, and probably joins the reasoning to the content."
            )
            direct = case.capture_again(url="SERVER")
            check = fix("If there is no such setting, go past it: $command", command=direct)
            return Advice("gateway", Message(text), [merge, check])
        return Advice("unknown", Message(text), [past_the_gateway(case), merge, *fixes])
    text = "The server has no reasoning parser, or has one for another format."
    return Advice("server-config", Message(text + _UNKNOWN_SERVER * (not case.server.name)), fixes)


def no_tool_parser(case: Case, findings: Sequence[Finding]) -> Advice:
    if findings[0].cause is Cause.SERVER_ERROR:
        return _refused_tools(case, findings)
    if case.server.is_hosted:
        return unparsed_markup(case, findings)
    text = "The server has no tool parser, or has one for another format."
    fixes = list(_tool_parser_fixes(case, findings))
    if not case.evidence.request.known:
        text += " A parser also leaves calls alone if the request offers no tools."
    return Advice("server-config", Message(text + _UNKNOWN_SERVER * (not case.server.name)), fixes)


def _refused_tools(case: Case, findings: Sequence[Finding]) -> Advice:
    """The words of the refusal also show which server it is."""
    refusal = aborted.server_message(findings[0])
    if "--jinja" in refusal:
        fixes = [fix("Serve with --jinja, to use the model's chat template.", flags=["--jinja"])]
    elif "does not support tools" not in refusal:
        fixes = list(_tool_parser_fixes(replace(case, server=ServerSoftware(VLLM)), findings))
    else:  # A PARSER would end Ollama's refusal, but the model would still not see the tools.
        text = (
            "If the model was trained for tools, give the Modelfile a TEMPLATE that uses .Tools "
            "and .ToolCalls, and create the model again."
        )
        fixes = [fix(text), fix("Use a model for which ollama show lists the tools capability.")]
    cause = Message("The server has no tool parser turned on.")
    return Advice("server-config", cause, fixes)


def call_without_marker(case: Case, findings: Sequence[Finding]) -> Advice:
    text = "Either the server has no tool parser for this format, or the model left the marker out."
    if case.server.is_hosted:
        retry = fix(
            'Ask again with "tool_choice": "required". The model then cannot answer in text.'
        )
        return Advice("model", Message("The model wrote the call as ordinary text."), [retry])
    if case.evidence.diff:
        cause = Message("The model wrote the call without the marker that its parser looks for.")
        check = "Check that the server uses the chat template with which the model learned tools."
        return Advice("model", cause, [fix(check)])
    tell = fix("To tell which, record the tokens: $command", command=case.capture_again())
    return Advice("unknown", Message(text), [tell, *_tool_parser_fixes(case, findings)])


def wrong_tool_parser(case: Case, findings: Sequence[Finding]) -> Advice:
    call_format = case.call_format(case.family_of(findings))
    if not call_format or case.server.name in (LLAMA_CPP, OLLAMA):  # They may also have none.
        return no_tool_parser(case, findings)
    # Only vLLM refuses tools if it has no parser for them.
    problem = "for another format" if case.server.name == VLLM else "off or for another format"
    if case.twin:
        text = f"$owner tool parser is {problem}: it found no call, streamed or not."
    else:
        text = f"$owner tool parser found no call, so it is probably {problem}."
    text += " The model writes the $name format."
    fixes = list(_tool_parser_fixes(case, findings))
    if spec := parser_spec(case, findings, case.server.version):
        tell = "If it has that parser already, the parser's code is at fault. This tells: $command"
        fixes.append(fix(tell, command=case.command("replay", "-p", spec)))
    return Advice(
        "server-config", message(text, owner=case.owner_at_start, name=call_format.names[0]), fixes
    )


def all_as_reasoning(case: Case, findings: Sequence[Finding]) -> Advice:
    request = case.evidence.request
    text = "$owner reasoning parser takes every reply to start inside the reasoning, and "
    if request.turns_thinking_off:
        text += "missed that this request turns thinking off."
    else:
        text += "waited for an end of it that never came."
    fixes = []
    if request.turns_thinking_off and not case.server.is_hosted:
        on = {"chat_template_kwargs": None, "reasoning_effort": None}
        fixes.append(fix("Leave thinking on. Replies then take longer.", request=on))
    if case.server.name in (VLLM, SGLANG) and not case.parsers_are_given:
        fixes += _flag_fixes(
            case, findings, for_calls=False, ending=", if it has another parser now."
        )
    fixes.append(fix("In the client, take the reasoning for the answer if the content is empty."))
    return Advice(
        "parser", message(text, owner=case.owner_at_start), [*fixes, *newer_release(case, findings)]
    )


def unparsed_markup(case: Case, findings: Sequence[Finding]) -> Advice:
    """The model's markup is in the content, and no flag is known that would remove it."""
    fixes = [remove_markup()]
    if fields := _REQUEST_FIELDS_THAT_SEPARATE.get(case.server.name):
        [(name, value)] = fields.items()
        shown = "true" if value is True else f'"{value}"'
        fixes.insert(0, fix(f'Send "{name}": {shown}. {_MOVES_REASONING}', request=fields))
    if case.server.is_hosted:
        cause = Message("The provider passes this model's markup on as content.")
        return Advice("server", cause, [*fixes, report_it(case)])
    cause = Message("The server has no parser for this markup.")
    learn = "Find the format, and then turn on the server's parser for it: streamcheck learn MODEL"
    return Advice("server-config", cause, [fix(learn), *fixes])


def _reasoning_parser_fixes(case: Case, findings: Sequence[Finding]) -> Iterator[Fix]:
    name = case.server.name
    side_effect = f". {_MOVES_REASONING}" if name else "."
    yield from _flag_fixes(case, findings, for_calls=False, ending=side_effect)
    if name in (LLAMA_CPP, None):
        flags = ["--jinja", "--reasoning-format", "deepseek"]
        text = on_server(case, LLAMA_CPP, f"Serve with {shlex.join(flags)}{side_effect}")
        yield fix(text, flags=flags)
    if name in (OLLAMA, None):
        parser = _OLLAMA_PARSERS_WITH_REASONING.get(_ollama_parser(case, findings) or "")
        yield _modelfile_fix(case, parser, ".Thinking", side_effect)
    if name == LM_STUDIO:
        yield fix("In the developer settings, have it separate reasoning_content from content.")


def _tool_parser_fixes(case: Case, findings: Sequence[Finding]) -> Iterator[Fix]:
    name = case.server.name
    yield from _flag_fixes(case, findings, for_calls=True, ending=".")
    if name in (LLAMA_CPP, None):
        text = (
            "Serve with --jinja --no-skip-chat-parsing. If the GGUF lacks the model's own chat "
            "template, give that in --chat-template-file."
        )
        yield fix(on_server(case, LLAMA_CPP, text), flags=["--jinja", "--no-skip-chat-parsing"])
    if name in (OLLAMA, None):
        yield _modelfile_fix(case, _ollama_tool_parser(case, findings), ".ToolCalls", ".")
    if name == LM_STUDIO:
        yield fix("Give the model a prompt template that writes its calls in its own format.")


def _ollama_parser(case: Case, findings: Sequence[Finding]) -> str | None:
    return ollama_parser(case.call_format(case.family_of(findings)))


def _ollama_tool_parser(case: Case, findings: Sequence[Finding]) -> str | None:
    """Name the parser for this model's calls that also keeps its reasoning apart."""
    family, output = case.family_of(findings), case.evidence.output
    parser = _ollama_parser(case, findings)
    if not (family and family.reasoning and parser in _OLLAMA_PARSERS_WITH_REASONING):
        return parser
    with_reasoning = _OLLAMA_PARSERS_WITH_REASONING[parser]
    if output.reasoning.strip() or family.reasoning[0].end_marker in output.content:
        return with_reasoning
    return f"{parser} ({with_reasoning} if the model reasons)"


def _modelfile_fix(case: Case, parser: str | None, field: str, ending: str) -> Fix:
    """Ollama takes the markers from the text around a template's field, unless it has a PARSER."""
    setting = f"a TEMPLATE that uses {field} and no PARSER"
    setting = f"PARSER {parser}, or {setting}" if parser else setting
    text = f"Give the Modelfile {setting}, and create the model again{ending}"
    return fix(on_server(case, OLLAMA, text))


def _flag_fixes(
    case: Case, findings: Sequence[Finding], *, for_calls: bool, ending: str
) -> Iterator[Fix]:
    """Yield the fix for vLLM, for SGLang or, if the server is unknown, for each of them."""
    family = case.family_of(findings)
    reasoning = family.reasoning[0] if family and family.reasoning and not for_calls else None
    flags = parser_flags(reasoning, case.call_format(family) if for_calls else None)
    for server in (each for each in (VLLM, SGLANG) if case.server.name in (each, None)):
        if server in flags:
            text = f"Serve with {shlex.join(flags[server])}{ending}"
        else:
            flag = "--tool-call-parser" if for_calls else "--reasoning-parser"
            switch = " --enable-auto-tool-choice and" if for_calls and server == VLLM else ""
            listing = f"streamcheck parsers --engine {server.lower()}"
            text = f"Serve with{switch} the {flag} for this model. This lists the names: {listing}"
        yield fix(on_server(case, server, text), flags=flags.get(server, ()))
