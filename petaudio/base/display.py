"""Text for people: a title with labelled values, as reports show them, and names within a message."""

import html
from collections.abc import Sequence

Lines = Sequence[tuple[str, str]]


def as_text(title: str, lines: Lines) -> str:
    """Render a title and lines for a terminal. They may be users' text, so control characters are escaped."""
    width = max(len(one_line(label)) for label, _ in lines)
    return "\n".join([one_line(title), *(f"  {one_line(label):{width}}  {one_line(value)}" for label, value in lines)])


def as_html(title: str, lines: Lines) -> str:
    """Render a title and lines as a notebook's table. Labels and values may be users' text, so all are escaped."""
    cell = 'style="text-align:left;white-space:pre-wrap"'
    rows = (
        f"<tr><th {cell}>{html.escape(label)}</th><td {cell}>{html.escape(value)}</td></tr>" for label, value in lines
    )
    return f"<table><caption {cell}><b>{html.escape(title)}</b></caption>{''.join(rows)}</table>"


def one_line(text: str) -> str:
    """Escape line breaks and other control characters."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def printable(text: str) -> str:
    """Escape control characters other than line breaks."""
    return "\n".join(map(one_line, text.split("\n")))
