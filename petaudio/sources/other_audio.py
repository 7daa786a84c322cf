"""A row's further audio columns, each of which is prepared just as its first."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from petaudio.dataset.columns import RECORDING_ID, WINDOW_START, as_first, audio_prefix
from petaudio.sources.base import Chunk

if TYPE_CHECKING:
    from petaudio.sources.preparation import Preparation


@dataclass(frozen=True)
class OtherAudio:
    """A further audio `column`. Its `preparation` sees rows as if that were their only one."""

    column: str
    preparation: "Preparation"

    @property
    def prefix(self) -> str:
        return audio_prefix(self.column)

    @property
    def added(self) -> list[str]:
        """The columns that it adds, without their prefix. A window's start is the first audio column's to tell."""
        return [name for name in self.preparation.added if name != WINDOW_START]

    def alone(self, chunk: Chunk) -> Chunk:
        table = as_first(chunk.table, self.prefix)
        wanted = [*self.preparation.prober.columns, RECORDING_ID]
        return Chunk(table.select([name for name in wanted if name in table.column_names]), chunk.places)
