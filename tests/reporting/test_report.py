import html.parser
import json
import re
import subprocess

import pytest
from msgspec.structs import replace

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.engines.parser_under_test import EngineParsers
from streamcheck.model.schedule import Schedule
from streamcheck.recording.saving import save_steps
from streamcheck.reporting.documents import as_markdown
from streamcheck.reporting.sections import Report, build_report
from streamcheck.sources.samples import SAMPLES
from streamcheck_parsers.boundary import ParserNames
from tests.streams import sse

NASTY = "<script>document.title='x'</script></pre><img src=x>\n`````\n# heading \x1b[2J</think>"


@pytest.fixture
def report(cli, tmp_path):
    def write(source, name, *arguments):
        assert cli("report", source, "-o", name, *arguments).returncode == 0
        return (tmp_path / name).read_text(encoding="utf-8")

    (tmp_path / "nasty").write_bytes(
        sse({"model": NASTY, "choices": [{"delta": {"content": NASTY}}]})
    )
    return write


def test_it_has_what_a_bug_report_needs(report):
    text = report("stop-leak", "bug.md", "-p", "qwen3")
    for part in ("0.20.0", "What is two plus three?", 'reasoning "e." never', "16  49153 </think>"):
        assert part in text
    assert "\nstreamcheck replay stop-leak --parser qwen3\n" in text


def json_under(text, heading):
    return json.loads(re.search(rf"## {heading}.*?```json\n(.*?)^```", text, re.S | re.M)[1])


def test_it_leads_with_the_fault_and_both_replies(report):
    text = report("stop-leak", "bug.md")
    assert text.startswith("# vLLM 0.20.0: the reasoning lost its end, and part of `</think>` ")
    assert json_under(text, "Expected reply") == {
        "reasoning": "Start at two and count three more to reach five.",
        "content": "Two plus three is five.",
    }
    assert json_under(text, "Actual reply")["content"] == "nk>\n\nTwo plus three is five."
    assert "--reasoning-parser qwen3" in text
    assert "streamcheck report -" not in text.replace("stop-leak ", "")


def test_a_replayed_parsers_fault_is_reported_if_the_server_had_none(report, tmp_path):
    source = "class P:\n  setup = 'qwen3'\n  def step(self, text, token_ids, finished): pass\n"
    (tmp_path / "p.py").write_text(source)
    text = report("answer", "bug.md", "-p", "p.py:P", "--stop", "END")
    assert text.startswith("# `p.py:P:` the answer lost")
    assert json_under(text, "Actual reply") == {"content": ""}
    assert json_under(text, "Expected reply")["content"] == "Two plus three is five."
    assert '"END"' in text.partition("<<'EOF'")[2]


def test_a_title_cannot_link_mention_or_format():
    title = "a: see www.example.com @someone #1 ![x](y) `` <b>"
    expected = "# a: see `www.example.com` `@someone` `#1` `![x](y)` ``` `` ``` `<b>`\n"
    assert as_markdown(Report(title, [])) == expected


def test_the_curl_command_sends_the_recorded_request_in_its_own_dialect(report, tmp_path):
    content = "it's $HOME `id`\nEOF\n\u202e日"
    body = {"model": "m", "system": "Be brief.", "messages": [{"role": "user", "content": content}]}
    records = (
        {"type": "streamcheck", "format": 1, "dialect": "messages", "url": "http://private:1/v1"},
        {"type": "request", "body": body},
    )
    (tmp_path / "r.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    script = re.search(r"```sh\n(curl .*?^EOF\n)", report("r.jsonl", "bug.md"), re.S | re.M)[1]
    done = subprocess.run(
        ["sh", "-c", f'curl() {{ echo "$2"; cat; }}\n{script}'], capture_output=True, check=True
    )
    url, _, sent = done.stdout.decode().partition("\n")
    assert url == "http://localhost:8000/v1/messages"
    assert json.loads(sent) == body | {"stream": True}


def test_stream_text_stays_text_in_html(report):
    tags = set()
    reader = html.parser.HTMLParser()
    reader.handle_starttag = lambda tag, _: tags.add(tag)
    text = report("nasty", "bug.html")
    reader.feed(text)
    assert tags == {"html", "meta", "title", "style", "h1", "h2", "pre", "span"}
    assert "&lt;script&gt;" in text


def test_stream_text_stays_inside_its_fence_in_markdown(report):
    text = report("nasty", "bug.md")
    outside = re.sub(r"^(`{3,})\w+\n.*?^\1`*$", "", text, flags=re.DOTALL | re.MULTILINE)
    assert re.fullmatch(r"[A-Za-z#:,\s]+", outside.replace("`</think>`", ""))
    assert "\x1b" not in text


@pytest.mark.parametrize("sample", SAMPLES)
def test_redaction_keeps_the_findings_and_none_of_the_words(report, sample):
    plain, redacted = (
        report(sample, "a.md", "-p", "qwen3"),
        report(sample, "b.md", "-p", "qwen3", "--redact"),
    )
    findings = re.compile(r"^(?:error|warning|note) +\S+ +chunk \d+", re.MULTILINE)
    assert findings.findall(redacted) == findings.findall(plain)
    private = r"three|five|Start|tide|Brest|Vigo|Question|STOP|日|世|🦀|11117|10345"
    assert re.search(private, plain)
    assert not re.search(private, redacted)
    assert "</think>" in redacted


def test_redaction_hides_the_stop_string_of_a_saved_what_if(report, tmp_path):
    what_if = Schedule(stop=("SECRET",))
    with Session() as session:
        analysis = session.analyse(streamcheck.load("answer"), None, session.parsers([]), what_if)
    save_steps(tmp_path / "saved.jsonl", analysis.steps, None, str(what_if.describe()))
    assert "SECRET" in report("saved.jsonl", "plain.md")
    assert "SECRET" not in report("saved.jsonl", "redacted.md", "--redact")


def test_redaction_keeps_only_known_settings(report, tmp_path):
    template = {"account": 555, "enable_thinking": True}
    body = {"seed": 7, "secret": 1, "chat_template_kwargs": template}
    (tmp_path / "nasty.request.json").write_text(json.dumps(body))
    text = report("nasty", "bug.md", "--redact")
    body = json.loads(re.search(r"<<'EOF'\n(.*)^EOF$", text, re.DOTALL | re.MULTILINE)[1])
    assert body == {
        "model": NASTY,
        "stream": True,
        "seed": 7,
        "chat_template_kwargs": {"enable_thinking": True},
    }


def test_no_credential_in_the_request_reaches_a_report(report, tmp_path):
    body = {
        "api_key": "k-top",
        "mcp_servers": [{"url": "https://tides.example", "authorization_token": "k-server"}],
        "tools": [{"type": "mcp", "headers": {"Authorization": "Bearer k-tool"}}],
    }
    (tmp_path / "nasty.request.json").write_text(json.dumps(body))
    text = report("nasty", "bug.md")
    assert "https://tides.example" in text
    assert not re.search("k-top|k-server|k-tool", text)


def test_redaction_leaves_out_the_words_of_a_failed_twin(report, tmp_path):
    (tmp_path / "nasty.twin.json").write_text(json.dumps({"error": {"message": "Dear Brest"}}))
    assert "Dear Brest" in report("nasty", "a.md")
    assert "Brest" not in report("nasty", "b.md", "--redact")


def test_redaction_masks_what_only_looks_like_a_marker_or_a_finish_reason(report, tmp_path):
    def chunk(text, finish=None):
        logprobs = {"content": [{"token": text}]}
        return {
            "choices": [{"delta": {"content": text}, "logprobs": logprobs, "finish_reason": finish}]
        }

    chunks = chunk("<|my_Brest_plan|>"), chunk("</think>", "for_Vigo"), chunk("a", "repetition")
    (tmp_path / "odd").write_bytes(sse(*chunks))
    assert set(re.findall("Brest|Vigo", report("odd", "a.md"))) == {"Brest", "Vigo"}
    redacted = report("odd", "b.md", "--redact")
    assert not re.search("Brest|Vigo", redacted)
    assert "</think>" in redacted
    assert "■ repetition" in redacted


def test_redaction_masks_the_marker_that_made_the_format_unknown(report, tmp_path):
    delta = {"content": "<|call_Brest|>Hi"}
    (tmp_path / "odd").write_bytes(sse({"choices": [{"delta": delta, "finish_reason": "stop"}]}))
    assert "<|call_Brest|>, which is in no known format" in report("odd", "a.md")
    assert "Brest" not in report("odd", "b.md", "--redact")


def test_redaction_masks_the_steps_of_a_parser_that_got_its_own():
    """SGLang's steps differ from vLLM's under a stop string, so they get a column of their own."""
    with Session() as session:
        first, second = session.parsers(["qwen3", "qwen3"])
        second = replace(second, origin=EngineParsers("sglang", ParserNames("qwen3", "qwen"), ()))
        analysis = session.analyse(streamcheck.load("stop-leak"), None, [first, second])
    plain, redacted = (
        as_markdown(build_report(analysis, "", redacted=each)) for each in (False, True)
    )
    assert plain.count("parser got ") == redacted.count("parser got ") >= 2
    assert re.search("Start|five|Two", plain)
    assert not re.search("Start|five|Two", redacted)


@pytest.mark.parametrize("flags", [[], ["--redact"]])
def test_a_parser_that_dies_is_named_and_still_gets_its_report(cli, tmp_path, flags):
    source = "import os\nclass P:\n  def step(self, text, token_ids, finished): os._exit(3)\n"
    (tmp_path / "p.py").write_text(source)
    done = cli("report", "answer", "-o", "bug.md", "-p", "p.py:P", "-p", "qwen3", *flags)
    assert done.returncode == 0
    assert "cannot replay p.py:P: its process died at chunk 2: exit code 3" in done.stderr
    text = (tmp_path / "bug.md").read_text(encoding="utf-8")
    assert "p.py:P: not replayed" in text
    assert "qwen3: no faults found" in text


def test_a_redacted_leak_still_shows_its_marker(report):
    text = report("stop-leak", "bug.md", "--redact")
    assert '"nk>", the tail of </think>' in text
    assert re.search(r"16 +49153 </think> +xx⏎</thi ", text)


def test_it_overwrites_nothing_unasked(report, refused):
    report("answer", "bug.md")
    assert "--force" in refused("report", "answer", "-o", "bug.md")
    assert ".md or .html" in refused("report", "answer", "-o", "bug.txt")
