"""The work of `Dataset.split`: choosing which rows must stay together, and dividing them."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.checks import require_flag, require_int
from petaudio.base.row_hashes import row_hashes
from petaudio.clips.audio_column import PATH_COLUMN, infer_audio_column
from petaudio.clips.names import FILE_COLUMNS
from petaudio.dataset import columns
from petaudio.dataset.dataset import Division
from petaudio.dataset.parquet.files import open_parquet, reading
from petaudio.dataset.recordings import UNKNOWN, ids_of_names, recording_columns, recording_ids
from petaudio.dataset.row_keys import row_keys
from petaudio.dataset.stored import Stored
from petaudio.dataset.views import splitting
from petaudio.dataset.views.selection import row_mask, scan, select
from petaudio.dataset.views.splitting import Groups
from petaudio.errors import OptionError
from petaudio.sources.splits import SPLIT, has_split_column, refuse_joined_splits, with_split_column

_SAMPLED_ROWS = 1024
_MOST_SKEW = 1.5
_DEALT_ANEW = "fractions would deal them out anew"
_DIVIDE_ONE = (
    "call split() with no fractions for the corpus's own splits, divide one of those, as in "
    "dataset.split()[{train!r}].split(fractions), or pass join_splits=True"
)


@dataclass(frozen=True)
class SplitOptions:
    """The arguments of `Dataset.split`, checked."""

    fractions: Mapping[str, float] | None
    seed: int
    by: str | None
    stable: bool
    join_splits: bool

    def __post_init__(self) -> None:
        require_int("seed", self.seed, 0)
        require_flag("stable", self.stable)
        require_flag("join_splits", self.join_splits)
        if self.fractions is not None:
            splitting.require_fractions(self.fractions)
        elif self.seed or self.by is not None or self.join_splits or not self.stable:
            raise OptionError(
                "with no fractions, split gives the corpus's own splits and takes no options; "
                "give fractions, such as {'train': 0.9, 'validation': 0.1}"
            )

    def division(self, name: str) -> Division:
        """Describe how the side `name` was made."""
        if self.fractions is None:
            return Division(SPLIT, None)
        return Division(self.by, self.seed, splitting.draw_ranges(self.fractions, stable=self.stable)[name])


def split_rows(stored: Stored, options: SplitOptions, earlier: Sequence[Division]) -> dict[str, Stored]:
    """Divide the rows into views. `earlier` are the divisions that they came from."""
    fractions, by, seed = options.fractions, options.by, options.seed
    if fractions is None:
        return _own_splits(stored)
    if not (options.join_splits or earlier):
        refuse_joined_splits(with_split_column(stored), _DEALT_ANEW, _DIVIDE_ONE)
    if options.stable:
        groups = _stable_groups(stored, by, seed)
        alike = [each for each in earlier if each.by == by and each.seed == seed]
        if _needs_new_draws(alike, fractions):
            groups = groups.redrawn(len(alike))
        sides = splitting.stable_sides(groups, fractions)
    else:
        sides = _exact_sides(stored, by, seed, fractions)
    return {name: select(stored, sides == number) for number, name in enumerate(fractions)}


def _needs_new_draws(alike: Sequence[Division], fractions: Mapping[str, float]) -> bool:
    """Whether to draw anew for a side of splits that had the same key and seed, whose draws all lie in one range.

    A second split by a column keeps the draws if they give about the right shares, as experiments depend on its sides.
    """
    if len(alike) != 1 or alike[0].by is None:
        return bool(alike)
    first, last = alike[0].draws
    for name, (low, high) in splitting.draw_ranges(fractions, stable=True).items():
        share = (min(high, last) - max(low, first)) / (last - first)
        if not fractions[name] / _MOST_SKEW <= share <= fractions[name] * _MOST_SKEW:
            return True
    return False


def _own_splits(stored: Stored) -> dict[str, Stored]:
    """Divide the rows by the corpus's own column `split`."""
    labelled = with_split_column(stored)
    if not has_split_column(labelled):
        raise OptionError(
            f"{stored.location} has no column {SPLIT!r} to name its own splits; give fractions, such as "
            "{'train': 0.9, 'validation': 0.1}"
        )
    owners, values = splitting.numbered_values(labelled, SPLIT)
    if None in values:
        rows = np.flatnonzero(owners == values.index(None))
        raise OptionError(
            f"{len(rows):,} row(s) have no {SPLIT!r}, such as {stored.where(int(rows[0]))}; set it with "
            "dataset.update, or give the loader filters=('split', '=', ...) for one split's rows"
        )
    views = {str(value): select(stored, owners == number) for number, value in enumerate(values)}
    return dict(sorted(views.items()))


def _stable_groups(stored: Stored, by: str | None, seed: int) -> Groups:
    if by is None:
        return _recordings(stored, seed) or Groups.of_keys(_row_keys(stored), seed, "different rows")
    if _is_place(stored, by):
        return splitting.rows_by_place(stored, seed)
    return splitting.groups_by_column(stored, by, seed, whole_as_integers=True)


def _exact_sides(stored: Stored, by: str | None, seed: int, fractions: Mapping[str, float]) -> np.ndarray:
    if by is not None and not _is_place(stored, by):
        return splitting.exact_sides(splitting.groups_by_column(stored, by, seed, whole_as_integers=False), fractions)
    sides = splitting.exact_sides(splitting.single_rows(stored.rows, seed), fractions)
    recordings = _recordings(stored, seed) if by is None else None
    if recordings and recordings.are_parted(sides):
        return splitting.exact_sides(recordings, fractions)
    return sides


def _is_place(stored: Stored, by: str) -> bool:
    return by == columns.ROW_INDEX and by not in stored.index.schema.names


def _recordings(stored: Stored, seed: int) -> Groups | None:
    """Group the rows by their recordings. None if they have no audio."""
    names = stored.index.schema.names
    if {columns.RECORDING_ID, columns.URI} & set(names):
        return Groups.of_keys(_converted_ids(stored), seed, "recordings")
    if column := _audio_column(stored):
        return Groups.of_keys(_unconverted_ids(stored, column), seed, f"recordings in {column!r}")
    if columns.WINDOW_START in names:
        raise OptionError(
            f"the rows of {stored.location} are windows, and no column says of which recordings; "
            "give by= a column that does"
        )
    return None


def _converted_ids(stored: Stored) -> np.ndarray:
    """Read the rows' ids. Each further attempt reads more columns, and only rows of format 1 need one."""
    names = stored.index.schema.names
    column = stored.index.audio.column if stored.index.audio else None
    if column is None:
        with contextlib.suppress(OptionError):
            column = _audio_column(stored)
    small = recording_columns(names, column)
    for needed in ([columns.RECORDING_ID], small, [*small, columns.ENCODED]):
        if set(needed) <= {*names, *columns.public_schema(stored.index.schema).names}:
            ids = _scanned(stored, needed, lambda table: recording_ids(table, column))
            if UNKNOWN not in ids:
                return ids
    row = int(np.flatnonzero(ids == UNKNOWN)[0])
    raise OptionError(f"nothing says which recording {stored.where(row)} comes from; give by= a column that does")


def _audio_column(stored: Stored) -> str | None:
    """Find the column that names or holds the audio of rows that were not converted with it. No audio is read."""
    schema = stored.index.schema
    texts = [field.name for field in schema if _is_text(field.type)]
    rows = min(stored.rows, _SAMPLED_ROWS)
    sampled = pa.concat_tables(scan(stored, texts, 0, rows)) if texts and rows else None
    sample = {
        field.name: sampled[field.name].cast(pa.string())
        if sampled and field.name in texts
        else pa.nulls(rows, field.type)
        for field in schema
    }
    try:
        column = infer_audio_column(pa.table(sample), None)
    except OptionError:
        raise OptionError(
            f"several columns of {stored.location} name audio; give by= the one whose recordings must stay together"
        ) from None
    return column or next((name for name in texts if name.lower() in FILE_COLUMNS), None)


def _unconverted_ids(stored: Stored, column: str) -> np.ndarray:
    """Know a recording by its name, or else by the bytes or samples that its row holds."""
    schema = stored.index.schema
    kind = schema.field(column).type
    holds_audio = not (_is_text(kind) or pa.types.is_integer(kind))
    if not holds_audio:
        ids = _scanned(stored, [column], lambda table: ids_of_names(table[column].cast(pa.string())))
    elif pa.types.is_struct(kind) and kind.get_field_index(PATH_COLUMN) >= 0:
        ids = np.concatenate([_ids_of_paths(stored, number, column) for number in range(len(stored.index.parts))])
    elif PATH_COLUMN in schema.names and _is_text(schema.field(PATH_COLUMN).type):
        return _unconverted_ids(stored, PATH_COLUMN)
    else:
        ids = np.full(stored.rows, UNKNOWN)
    if UNKNOWN in ids:
        contents = _scanned(stored, [column], row_hashes) if holds_audio else _row_keys(stored)
        ids = np.where(ids == UNKNOWN, contents, ids)
    return ids


def _ids_of_paths(stored: Stored, number: int, column: str) -> np.ndarray:
    """Read the paths of one file's structs of audio, and leave their bytes unread."""
    url, part = stored.part_url(number), stored.index.parts[number]
    with reading(url), stored.storage.open_native(url) as file:
        table = open_parquet(file).read([f"{column}.{PATH_COLUMN}"]).flatten()
    if not table.num_columns:
        return np.full(part.rows, UNKNOWN)
    return ids_of_names(table.column(0).cast(pa.string()))[row_mask(part)]


def _row_keys(stored: Stored) -> np.ndarray:
    """Know each row by its values; or, if it has been updated, by those that it had at first."""
    return _scanned(stored, stored.index.schema.names, _row_key)


def _row_key(table: pa.Table) -> np.ndarray:
    keys = row_keys(table, None)
    if columns.ROW_ID not in table.column_names:
        return keys
    return pc.coalesce(table[columns.ROW_ID].cast(pa.int64()), pa.array(keys)).to_numpy()


def _scanned(stored: Stored, names: Sequence[str], keys_of: Callable[[pa.Table], np.ndarray]) -> np.ndarray:
    keys = [keys_of(table).view(np.int64) for table in scan(stored, names)]
    return np.concatenate([np.empty(0, np.int64), *keys])


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))
