"""The options by which a user says what a source means, and a dataset's memory of them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from petaudio.errors import OptionError
from petaudio.sources.path_pattern import PathPattern


@dataclass(frozen=True)
class Meaning:
    """The columns of a source's transcripts and channels, and the pattern of its paths.

    None is to be inferred, and False says that there is no such column. `first_channel` is the number that the
    channel's column has for a recording's first, where a format or an earlier conversion has settled that.
    """

    text_column: str | Literal[False] | None = None
    channel_column: str | Literal[False] | None = None
    path_pattern: str | None = None
    first_channel: int | None = None

    def __post_init__(self) -> None:
        for option in ("text_column", "channel_column"):
            value = getattr(self, option)
            if not (value is None or value is False or (isinstance(value, str) and value)):
                raise OptionError(f"{option}={value!r} must be the name of a column, or False if there is none")
        if self.path_pattern is not None:
            PathPattern.parse(self.path_pattern)

    @classmethod
    def remembered(cls, understood: Mapping[str, Any]) -> "Meaning":
        """Read the options that a dataset was converted with, from its record of how its source was understood."""
        options = understood.get("options", {})
        return cls(**{field.name: options.get(field.name) for field in dataclasses.fields(cls)})

    def to_dict(self) -> dict[str, Any]:
        return {option: value for option, value in vars(self).items() if value is not None}

    def or_else(self, other: "Meaning") -> "Meaning":
        """Fill in what is left open here from `other`."""
        if self.channel_column not in (None, other.channel_column):
            other = dataclasses.replace(other, first_channel=None)
        return dataclasses.replace(other, **self.to_dict())


def with_remembered(understood: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """Add, to the record of rows that are converted again, what their `earlier` record has of these options."""
    meaning = Meaning.remembered(understood).or_else(Meaning.remembered(earlier))
    record = {key: earlier[key] for key in ("channel_column", "text_origin") if key in earlier} | dict(understood)
    if meaning.text_column is False:
        record.pop("text_candidates", None)
    return record | {"options": meaning.to_dict()} if meaning.to_dict() else record
