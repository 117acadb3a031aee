from streamcheck_parsers.family import Family, Layout
from streamcheck_parsers.formats import CallFormat, ReasoningFormat, Tagged

M2 = Family(
    name="minimax_m2",
    title="MiniMax M2",
    model_names=("minimaxm2",),
    reasoning=(ReasoningFormat(("minimax_m2", "minimax"), "<think>\n{text}\n</think>\n\n"),),
    calls=(
        CallFormat(
            ("minimax_m2",),
            "<minimax:tool_call>\n{calls}\n</minimax:tool_call>",
            '<invoke name="{name}">\n{arguments}</invoke>',
            Tagged(('<parameter name="{key}">{value}</parameter>\n',)),
            between="\n",
            shares_section=True,
            scenarios="minimax_m2",
        ),
    ),
    tokens=("<think>", "</think>", "<minimax:tool_call>", "</minimax:tool_call>"),
    prompt="]~!b[]~b]user\n{text}[e~[\n]~b]ai\n",
    turn_start="]~b]",
    turn_ends=("[e~[",),
    other_tokens=("]~!b[",),
    thinking="<think>\n",
    not_thinking=None,
    layout=Layout(both="{text}\n{calls}"),
)
