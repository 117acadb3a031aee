"""Narrows down the cause of a fault with what another probe's reply has shown.

One reply often cannot tell two causes apart, such as a wrong parser and a right one that a stop
string broke. The same request without the stop string can.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from streamcheck.analysis.result import Analysis
from streamcheck.detect.server import VLLM, detect_server
from streamcheck.model.cause import Cause
from streamcheck.model.diagnosis import Diagnosis


def compared_with(analysis: Analysis, earlier: Analysis) -> Analysis:
    """`earlier` is the reply to the same request, but with no stop string, truncation or twin."""
    outputs = earlier.result.outputs.values()
    causes: dict[Cause, Cause] = {}
    if any(output.calls for output in outputs):
        causes |= dict.fromkeys((Cause.NO_TOOL_PARSER, Cause.WRONG_TOOL_PARSER), Cause.PARSER)
        # The parser fits the model, which is then as certain as if the user had named it.
        analysis = replace(analysis, config_inferred_from=None)
    if any(output.reasoning.strip() for output in outputs):
        causes[Cause.NO_REASONING_PARSER] = Cause.PARSER
    analysis = _with_causes(analysis, causes)
    is_vllm = analysis.stream and detect_server(analysis.stream).name == VLLM
    is_greedy = analysis.request.body.get("temperature") == 0
    if not (is_vllm and is_greedy and analysis.request.stop_strings):
        return analysis
    # The model generated what it did before, so the stop string is all that can explain a change.
    old = {diagnosis.kind for diagnosis in earlier.diagnoses}
    new = {Cause.MODEL_OR_PARSER, Cause.PARSER} - old
    return _with_causes(analysis, dict.fromkeys(new, Cause.HOLD_BACK))


def tool_parser_advice(unparsed: Analysis) -> Diagnosis | None:
    """Name the parser for the calls that a model wrote as text, under `"tool_choice": "none"`."""
    as_missing = _with_causes(unparsed, {Cause.TOOLS_NOT_OFFERED: Cause.NO_TOOL_PARSER})
    return next((d for d in as_missing.diagnoses if d.kind == Cause.NO_TOOL_PARSER), None)


def _with_causes(analysis: Analysis, new_by_old: Mapping[Cause, Cause]) -> Analysis:
    """Return the analysis with other causes for some of its findings, and so other diagnoses."""
    findings = list(analysis.result.findings)
    for diagnosis in analysis.diagnoses:
        cause = new_by_old.get(Cause(diagnosis.kind))
        for n in diagnosis.findings if cause else ():
            if findings[n].severity != "note":
                findings[n] = replace(findings[n], cause=cause)
    return replace(analysis, result=replace(analysis.result, findings=findings))
