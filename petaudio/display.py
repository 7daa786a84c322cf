"""A title with labelled values, as reports show them."""

from collections.abc import Sequence

Lines = Sequence[tuple[str, str]]


def as_text(title: str, lines: Lines) -> str:
    width = max(len(label) for label, _ in lines)
    return "\n".join([title, *(f"  {label:{width}}  {value}" for label, value in lines)])
