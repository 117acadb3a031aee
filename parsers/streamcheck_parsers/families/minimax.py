"""MiniMax M2. It always thinks, and its prompt opens the reasoning.

A reply with reasoning, content and a call:

    Hm.
    </think>

    Ok.
    <minimax:tool_call>
    <invoke name="get_tide">
    <parameter name="port">Brest</parameter>
    </invoke>
    </minimax:tool_call>
"""

from streamcheck_parsers.family import AnswerLayout, Family
from streamcheck_parsers.formats import CallFormat, ReasoningFormat, Tagged

M2 = Family(
    name="minimax_m2",
    title="MiniMax M2",
    model_names=("minimaxm2",),
    reasoning=(ReasoningFormat(("minimax_m2", "minimax"), "<think>\n{text}\n</think>\n\n"),),
    calls=(
        CallFormat(
            names=("minimax_m2",),
            section_template="<minimax:tool_call>\n{calls}\n</minimax:tool_call>",
            call_template='<invoke name="{name}">\n{arguments}</invoke>',
            syntax=Tagged(('<parameter name="{key}">{value}</parameter>\n',)),
            separator="\n",
            calls_share_section=True,
            scenario_set="minimax_m2",
        ),
    ),
    marker_tokens=("<think>", "</think>", "<minimax:tool_call>", "</minimax:tool_call>"),
    prompt_template="]~!b[]~b]user\n{text}[e~[\n]~b]ai\n",
    turn_start="]~b]",
    stop_tokens=("[e~[",),
    other_special_tokens=("]~!b[",),
    thinking_on_suffix="<think>\n",
    thinking_off_suffix=None,
    answer_layout=AnswerLayout(text_and_calls="{text}\n{calls}"),
)
