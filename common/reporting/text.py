"""Users' text, kept as text in Markdown, LaTeX and HTML."""

import base64
import html
import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate

# An underscore inside a word is no markup.
_MARKUP = re.compile(r"[\\|*`<\[~$&]|\b_|_\b")
_LATEX = {
    **{each: "\\" + each for each in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    # After \\ or a rule, these would be read as that command's option.
    "[": "{[}",
    "*": "{*}",
}
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 2em auto }
body { padding: 0 1em; color: #1c1c1c; background: white }
h1, h2, figcaption { overflow-wrap: anywhere }
td { overflow-wrap: break-word; max-width: 28em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd }
table { border-collapse: collapse; margin: .8em 0 }
th, td { padding: .25em .8em; text-align: left; vertical-align: top; border-bottom: 1px solid #eee }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.warning { background: #fff3cd; padding: .5em .8em }
.plots, .tiles { display: flex; flex-wrap: wrap; gap: 14px; align-items: flex-start }
.plots img { width: 350px; max-width: 100% }
.plots.wide img { width: 760px }
figure { margin: 0; width: 160px; font-size: 12px }
figure img { width: 160px; height: 130px; object-fit: contain; background: #f4f4f4 }
"""


def markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [list(map(markdown, row)) for row in rows]
    return tabulate(cells, header, "github", disable_numparse=True)


def latex(text: str) -> str:
    return "".join(_LATEX.get(each, each) for each in text).replace("--", "-{}-")


class Html(str):
    """Markup. Any other string is escaped where it meets some."""


def tag(name: str, *children: str, **attributes: str) -> Html:
    listed = "".join(
        f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items()
    )
    inner = "".join(each if isinstance(each, Html) else html.escape(each) for each in children)
    return Html(f"<{name}{listed}>" + ("" if name in ("img", "br") else f"{inner}</{name}>"))


def image(content: bytes, kind: str, description: str) -> Html:
    return tag(
        "img", src=f"data:image/{kind};base64,{base64.b64encode(content).decode()}", alt=description
    )


def html_table(header: Sequence[str], rows: Sequence[Sequence[str | float | None]]) -> Html:
    numeric = [any(isinstance(row[n], int | float) for row in rows) for n in range(len(header))]

    def line(kind: str, cells: Sequence[str | float | None]) -> Html:
        texts = (f"{c:.1f}" if isinstance(c, float) else "" if c is None else str(c) for c in cells)
        pairs = zip(texts, numeric, strict=True)
        return tag(
            "tr",
            *(
                tag(kind, text, **{"class_": "number"} if is_number else {})
                for text, is_number in pairs
            ),
        )

    return tag("table", line("th", header), *(line("td", row) for row in rows))


def tile(thumbnail: bytes | None, name: str, *lines: str) -> Html:
    picture = [image(thumbnail, "jpeg", name)] if thumbnail else []
    caption = [part for line in lines for part in (line, tag("br"))]
    return tag("figure", *picture, tag("figcaption", *caption, tag("small", name)))


def page(title: str, *parts: str) -> str:
    """Self-contained, and forbidden to load or run anything."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    )
    style, body = tag("style", Html(_STYLE)), tag("body", tag("h1", title), *parts)
    return (
        "<!doctype html>\n"
        + tag("html", tag("head", head, tag("title", title), style), body, lang="en")
        + "\n"
    )
