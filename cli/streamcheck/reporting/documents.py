"""Formats a bug report as Markdown or as one HTML file.

Each section is printed by the same views as on a terminal, and is exported as a code block. Stream
text appears only there and in the title, which is escaped. So it is never read as Markdown or HTML.
"""

import html
import re

from streamcheck.reporting.sections import Report

_PLAIN_WORD = re.compile(r"(?:[A-Za-z'-]+|[0-9.]+|llama\.cpp)(?:'s)?[,.:]?")
_HTML_TEMPLATE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{style}</style>
<h1>{title}</h1>
{body}
</html>
"""
_STYLE = """\
body {
  font: 16px/1.4 system-ui, sans-serif;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
}
pre {
  font: 14px/1.3 Menlo, Consolas, "DejaVu Sans Mono", monospace;
  background: #f6f6f6; padding: .8rem; overflow-x: auto;
}
"""


def as_markdown(report: Report) -> str:
    blocks = [f"# {markdown_words(report.title)}\n"]
    for title, out, language in report.sections:
        text = out.export_text()
        fence = _backticks_around(text, at_least=3)
        blocks.append(f"## {title}\n\n{fence}{language}\n{text}{fence}\n")
    return "\n".join(blocks)


def as_html(report: Report) -> str:
    blocks = [
        f"<h2>{html.escape(title)}</h2>\n"
        + out.export_html(code_format="<pre>{code}</pre>", inline_styles=True)
        for title, out, _ in report.sections
    ]
    return html_page(report.title, _STYLE, "\n".join(blocks))


def html_page(title: str, style: str, body: str) -> str:
    """Return a page that can run no script and load nothing. `body` must be escaped already."""
    return _HTML_TEMPLATE.format(title=html.escape(title), style=style, body=body)


def markdown_words(text: str) -> str:
    """Return one line of Markdown in which nothing of the text is read as markup."""
    return " ".join(map(_markdown_word, text.split()))


def _markdown_word(word: str) -> str:
    """Put a word in a code span if it could be markup, a link or a mention."""
    return word if _PLAIN_WORD.fullmatch(word) else code_span(word)


def code_span(text: str) -> str:
    ticks, padding = _backticks_around(text, at_least=1), " " * ("`" in text)
    return f"{ticks}{padding}{text}{padding}{ticks}"


def _backticks_around(text: str, at_least: int) -> str:
    """Return more backticks than any run of them in the text, which then cannot close them."""
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
