"""Finding a recipe's text, whose column each format names differently."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from petaudio.base.checks import require_names
from petaudio.errors import OptionError
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.steps.base import BuiltinStep
from petaudio.transforms.steps.text import MapText, PickText

CAPTION_COLUMNS = ("text", "caption", "captions", "txt")


@dataclass(frozen=True)
class FindText(BuiltinStep):
    """A step that becomes `pick` on the first of its columns that the data has, after any `preferred` that it has."""

    pick: PickText
    preferred: tuple[str, ...] = ()
    optional: bool = False

    def among(self, fields: Collection[str], open_ended: bool) -> BuiltinStep | None:
        first = [name for name in self.pick.columns if name in fields][:1]
        if found := list(dict.fromkeys([*(name for name in self.preferred if name in fields), *first])):
            return replace(self.pick, columns=found)
        if self.optional:
            return None
        if open_ended:
            return replace(self.pick, columns=self.pick.into)
        raise OptionError(
            f"the recipe needs text, and there is no column {', '.join(self.pick.columns)}; "
            f"set text_column to one of {', '.join(fields)}"
        )

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return self.pick.describe(fields)


def text_steps(
    find: FindText, text_column: str | Sequence[str] | None, text_fn: Callable[[str], str] | None
) -> list[BuiltinStep]:
    """Make the steps that leave a row's text in the field "text"."""
    steps: list[BuiltinStep] = [
        find if text_column is None else replace(find.pick, columns=require_names("text_column", text_column))
    ]
    return steps if text_fn is None else [*steps, MapText(text_fn)]
