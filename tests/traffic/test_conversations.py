"""Turns are linked by their histories, and the client is blamed only for what it did."""

import json
import pickle

import pytest

import streamcheck
from streamcheck.commands.judging import Judge, Pages, Results
from streamcheck.sources.loading import Loader
from tests.events import MESSAGES
from tests.streams import FAMILIES
from tests.traffic.recording import (
    assistant,
    call,
    record,
    record_error,
    record_sample,
    results,
    user,
    wire,
    write,
)

ASK = [user("Can I sail tonight?")]
TIDE, WIND = call(port="Vigo", days=1.0), call("get_wind", area="Biscay")
THOUGHT, TEXT = "Both matter.", "I will look both of them up."
REPLY = assistant(TEXT, TIDE, WIND, reasoning=THOUGHT)
DONE = assistant("Yes.")


def checked(folder, ignored=()):
    """Return each file's JSON object by its stem."""
    with Results(Judge(Loader(FAMILIES), None, ignored, Pages.REPORT)) as judged:
        judged.judge_all([str(folder)])
        reports = judged.reports(judged.verdicts)
        return {each.source.rpartition("/")[2].partition(".")[0]: each for each in reports}


def second_turn(folder, sent_back, first=REPLY, ask=ASK):
    """The names are in the wrong order, so that only the histories can link the turns."""
    record(folder / "z.jsonl", ASK, first)
    record(folder / "a.jsonl", [*ask, *sent_back], DONE)
    return checked(folder)["a"]


def altered(report):
    return [(f.severity, f.message) for f in report.findings if f.rule == "altered-history"]


def with_arguments(original, text):
    return original | {"function": original["function"] | {"arguments": text}}


def previous(report):
    return report.conversation.previous and report.conversation.previous.rpartition("/")[2]


NEW_IDS = TIDE | {"id": "call_0"}, WIND | {"id": "call_1"}
HARMLESS = {
    "as it was": [REPLY, *results(TIDE, WIND)],
    "without reasoning": [assistant(TEXT, TIDE, WIND), *results(TIDE, WIND)],
    "reasoning in tags": [
        assistant(f"<think>\n{THOUGHT}\n</think>\n\n{TEXT}", TIDE, WIND),
        *results(TIDE, WIND),
    ],
    "reasoning joined": [assistant(f"{THOUGHT}\n{TEXT}", TIDE, WIND), *results(TIDE, WIND)],
    "content in parts": [
        assistant([{"type": "text", "text": f" {TEXT}\n"}], TIDE, WIND),
        *results(TIDE, WIND),
    ],
    "JSON written again": [
        assistant(TEXT, with_arguments(TIDE, '{"days":1,"port":"\\u0056igo"}'), WIND),
        *results(TIDE, WIND),
    ],
    "new IDs": [assistant(TEXT, *NEW_IDS), *results(*NEW_IDS)],
    "another order": [assistant(TEXT, WIND, TIDE), *results(WIND, TIDE)],
    "a message for each call": [
        *(assistant(TEXT, TIDE), *results(TIDE)),
        *(assistant(None, WIND), *results(WIND)),
    ],
    "text and calls apart": [assistant(TEXT), assistant(None, TIDE, WIND), *results(TIDE, WIND)],
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_clients_usually_do_is_no_fault(name, tmp_path):
    report = second_turn(tmp_path, HARMLESS[name])
    assert (previous(report), report.conversation.turn, altered(report)) == ("z.jsonl", 2, [])


RENAMED = WIND | {"function": WIND["function"] | {"name": "get_gale"}}
CHANGES = {
    "the call to get_wind is missing": [assistant(TEXT, TIDE), *results(TIDE)],
    '"area" was "Biscay" and is now "Dover"': [
        assistant(TEXT, TIDE, with_arguments(WIND, '{"area": "Dover"}')),
        *results(TIDE, WIND),
    ],
    '"days" was 1 and is now missing': [
        assistant(TEXT, with_arguments(TIDE, '{"port": "Vigo"}'), WIND),
        *results(TIDE, WIND),
    ],
    "the arguments are no longer a JSON object": [
        assistant(TEXT, TIDE, with_arguments(WIND, "{'area': 'Biscay'}")),
        *results(TIDE, WIND),
    ],
    "is now one to get_gale": [assistant(TEXT, TIDE, RENAMED), *results(TIDE, WIND)],
    "that the model did not make": [assistant(TEXT, TIDE, WIND, call(port="Hull")), user("Go.")],
    'is now "I will look"': [assistant("I will look", TIDE, WIND), *results(TIDE, WIND)],
    "the call to get_tide is missing": results(TIDE, WIND),
}


@pytest.mark.parametrize("words", CHANGES)
def test_the_client_is_blamed_for_what_it_changed(words, tmp_path):
    report = second_turn(tmp_path, CHANGES[words])
    severity, message = altered(report)[0]
    assert (severity, words in message) == ("warning", True), message
    diagnosis = report.diagnoses[0]
    assert (diagnosis.layer, "z.jsonl" in diagnosis.summary) == ("client", True)
    assert {report.findings[n].rule for n in diagnosis.findings} == {"altered-history"}
    assert not checked(tmp_path, ignored={"altered-history"})["a"].diagnoses


@pytest.mark.parametrize("text", [None, f"{TEXT} Observation: calm"])
def test_dropping_or_extending_the_text_beside_a_call_is_a_note(text, tmp_path):
    report = second_turn(tmp_path, [assistant(text, TIDE, WIND), *results(TIDE, WIND)])
    assert [severity for severity, _ in altered(report)] == ["note"]


def test_another_reply_to_the_same_request_is_not_the_clients_doing(tmp_path):
    other = call(port="Hull")
    report = second_turn(tmp_path, [assistant(TEXT, other), *results(other)])
    assert (previous(report), report.diagnoses) == (None, [])
    report = second_turn(tmp_path, [assistant("No."), user("Why?")], first=assistant("Surely."))
    assert [severity for severity, _ in altered(report)] == ["note"]
    assert "was not recorded" in report.diagnoses[0].summary


def test_a_call_that_is_dropped_from_a_faulty_reply_is_still_the_clients_doing(tmp_path):
    leaky = assistant("nk></think>Now.", TIDE, reasoning=THOUGHT)
    report = second_turn(tmp_path, [leaky | {"tool_calls": []}, user("And?")], first=leaky)
    assert altered(report) == [
        ("warning", "message 2 of the request: the call to get_tide is missing")
    ]


def test_a_trimmed_history_and_a_new_system_prompt_still_link(tmp_path):
    older = [{"role": "system", "content": "It is 10:00."}, user("Hi"), assistant("Hello.")]
    record(tmp_path / "1.jsonl", [*older, *ASK], assistant(TEXT))
    trimmed = [{"role": "system", "content": "It is 10:01."}, *ASK, assistant(TEXT), user("Well?")]
    record(tmp_path / "2.jsonl", trimmed, DONE, second=60)
    reports = checked(tmp_path)
    assert [each.conversation.turn for each in reports.values()] == [2, 3]
    assert (previous(reports["2"]), altered(reports["2"])) == ("1.jsonl", [])


def test_conversations_with_the_same_words_are_kept_apart(tmp_path):
    calls = [call(port="Vigo") for _ in range(3)]
    for n, each in enumerate(calls):
        record(tmp_path / f"call{n}.jsonl", ASK, assistant(None, each))
        history = [*ASK, assistant(None, each), *results(each)]
        record(tmp_path / f"result{n}.jsonl", history, DONE, second=9 - n)
        record(tmp_path / f"hi{n}.jsonl", [user("Hi")], DONE)
        record(tmp_path / f"bye{n}.jsonl", [user("Hi"), DONE, user("Bye")], DONE, second=1)
    reports = checked(tmp_path)
    assert [previous(reports[f"result{n}"]) for n in range(3)] == [
        f"call{n}.jsonl" for n in range(3)
    ]
    assert len({previous(reports[f"bye{n}"]) for n in range(3)}) == 3


def test_ids_that_every_reply_has_do_not_link(tmp_path):
    ours, theirs = (
        call(id="functions.get_tide:0", port="A"),
        call(id="functions.get_tide:0", port="B"),
    )
    record(tmp_path / "1.jsonl", ASK, assistant(None, ours))
    record(tmp_path / "2.jsonl", [user("Other"), assistant(None, theirs), *results(theirs)], DONE)
    report = checked(tmp_path)["2"]
    assert (previous(report), report.diagnoses) == (None, [])


def test_damage_is_traced_to_the_turn_where_it_began(tmp_path):
    history = record_sample(tmp_path / "1.jsonl", "stop-leak")
    [leaked] = streamcheck.check("stop-leak").choices
    history += [assistant(leaked.content, reasoning=leaked.reasoning), user("And four?")]
    record(tmp_path / "2.jsonl", history, assistant("Nine."), second=1)
    history += [assistant("Nine."), user("Sure?")]
    copied = assistant("<think>\nHm.\n</think>\n\nYes.")
    record(tmp_path / "3.jsonl", history, copied, second=2)
    for _ in range(2):  # The second time, the healthy turn is missing, as with `--only-faulty`.
        last = checked(tmp_path)["3"]
        origin = str(tmp_path / "1.jsonl")
        assert (last.conversation.turn, last.conversation.damage_began_in) == (3, origin)
        [diagnosis] = last.diagnoses
        assert (diagnosis.layer, f"began in {origin}" in diagnosis.summary) == ("request", True)
        (tmp_path / "2.jsonl").unlink(missing_ok=True)


def test_a_refusal_of_broken_arguments_is_traced_and_a_repair_is_not_blamed(tmp_path):
    broken = with_arguments(TIDE, '{"port": "Vigo"}}')
    record(tmp_path / "1.jsonl", ASK, assistant(None, broken))
    sent_back = [*ASK, assistant(None, broken), *results(TIDE)]
    record_error(tmp_path / "2.jsonl", sent_back, "Extra data", second=1)
    repaired = [*ASK, assistant(None, with_arguments(TIDE, "{}")), *results(TIDE)]
    record(tmp_path / "3.jsonl", repaired, DONE, second=2)
    reports = checked(tmp_path)
    assert f"began in {tmp_path / '1.jsonl'}" in reports["2"].diagnoses[0].summary
    assert (reports["3"].conversation.damage_began_in, reports["3"].diagnoses) == (None, [])


def test_a_stored_response_is_continued_by_its_id(tmp_path):
    for number, more in enumerate([{}, {"previous_response_id": "resp_0"}]):
        response = {"id": f"resp_{number}", "status": "completed", "output": []}
        done = {"type": "response.completed", "response": response}
        body = {"input": f"Question {number}", **more}
        write(tmp_path / f"{number}.jsonl", body, wire(done), dialect="responses", second=number)
    assert previous(checked(tmp_path)["1"]) == "0.jsonl"


def test_the_messages_api_links_too(tmp_path):
    write(tmp_path / "1.jsonl", {"messages": ASK}, wire(*MESSAGES), dialect="messages")
    [reply] = streamcheck.check(tmp_path / "1.jsonl").choices
    blocks = [{"type": "text", "text": reply.content}] + [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": json.loads(c.arguments)}
        for c in reply.tool_calls
    ]
    history = [*ASK, {"role": "assistant", "content": blocks}, user("More.")]
    write(tmp_path / "2.jsonl", {"messages": history}, wire(*MESSAGES), dialect="messages")
    report = checked(tmp_path)["2"]
    assert (previous(report), altered(report)) == ("1.jsonl", [])


@pytest.mark.parametrize(
    "odd",
    [
        {"role": "assistant", "tool_calls": [7, {"function": None}, {"function": {"name": 5}}]},
        {"role": ["assistant"], "content": [{"type": []}, None], "tool_call_id": {}},
        {"role": "assistant", "content": '{"a": 1e999, "b": "\\ud800"}'},
        {"role": "assistant", "content": "[" * 5000},
        "text",
    ],
)
def test_a_malformed_message_does_no_harm(odd, tmp_path):
    assert second_turn(tmp_path, [odd, user("Go on.")]).choices[0].content == "Yes."


def test_what_is_kept_of_a_file_is_plain_data_that_does_not_grow_with_its_request(tmp_path):
    def kept_size(turns):
        history = []
        for _ in range(turns):
            each = call(port="x" * 1000)
            history += [user("y" * 1000), assistant("z" * 1000, each), *results(each)]
        path = record(tmp_path / "long.jsonl", history, DONE)
        judged = Judge(Loader(FAMILIES), None, (), Pages.NONE).judge_file(str(path))
        assert pickle.loads(pickle.dumps(judged)) == judged
        return len(pickle.dumps(judged))

    assert kept_size(300) < kept_size(5) + 100 < 4000
