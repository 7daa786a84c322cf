"""A look at a sample of a source: where its audio is, and what the transform makes of its rows."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.base.shuffling import permutation
from petaudio.base.units import MIB
from petaudio.clips import nemo
from petaudio.clips.provenance.record import Watched
from petaudio.clips.recordings import AudioForm, measure_header
from petaudio.conversion.planning.columns import Choice, choose_columns
from petaudio.dataset.columns import AUDIO_TYPES, ENCODED, ROW_INDEX, TAR, URI, as_first, audio_prefixes, clip_seconds
from petaudio.dataset.rejects import MISSING_AUDIO, WITHOUT_AUDIO, Place, Reject
from petaudio.errors import AudioError, OptionError, PetaudioWarning, SourceError, TransformError
from petaudio.sources.base import Chunk, Source, spread
from petaudio.sources.preparation import SPEECH_SECONDS, OtherAudio, Preparation
from petaudio.sources.splits import named_split
from petaudio.sources.tables.memory import has_durations
from petaudio.sources.tasks import Workload
from petaudio.sources.window_columns import WindowColumns
from petaudio.storage.files import Storage
from petaudio.transforms.audio_options import AudioOptions
from petaudio.transforms.compile import compile_spec
from petaudio.transforms.plan import Plan
from petaudio.transforms.schema import Inputs, list_columns
from petaudio.transforms.sizes.measure import MeasuredRow, clip_samples, measure, most_samples
from petaudio.transforms.spec import audio_loader, hidden_columns, require_spec, wants_row_index
from petaudio.transforms.steps.columns import Constant

_PROBED_ROWS = 128
_MEASURED_ROWS = 12
_LONGEST_ROWS = 4
_SAMPLED_SHARDS = 8
_SAMPLE_BYTES = 64 * MIB
# Preparing the sample stops once it has come to this much, however few rows that is.
_PREPARED_BYTES = 32 * MIB
_PREPARED_SECONDS = 3600


@dataclass(frozen=True)
class Survey:
    """A source's prepared `sample`, in the stored schema. `rejects` are the sampled rows that did not get that far.

    Where the `audio_is_held` in the source's rows, `audio_uri` is only a name for it. `rows` are the
    sampled rows as the source has them, and `understood` is the record of what was inferred.
    """

    preparation: Preparation
    transform: Plan
    sample: pa.Table
    places: list[Place]
    rejects: list[Reject]
    audio_is_held: bool
    rows: Chunk
    workload: Workload
    understood: dict[str, Any]
    loads_audio: bool

    @property
    def sampled_url(self) -> str | None:
        """A file that the driver has read audio from, if there is one."""
        if self.audio_is_held or not self.preparation.clips or not self.sample.num_rows:
            return None
        if TAR in self.rows.table.column_names:  # The files that such clips came from may be long gone.
            return next(filter(None, self.rows.table[TAR].to_pylist()), None)
        return str(self.sample[URI][0].as_py())

    def predict_audio_bytes(self, source_rows: int) -> tuple[int, int]:
        """Predict the size of all of the source's audio now, and once it is embedded, from the sample's headers."""
        preparation, measured = self.preparation, list[tuple[float, float]]()
        if not preparation.form.embed or not (stored_seconds := clip_seconds(self.sample).sum()):
            return 0, 0
        for found in preparation.prober.find(preparation.usable(self.rows)):
            for audio in (each.audio for each in found if each.audio):
                with contextlib.suppress(AudioError):
                    measured.append(measure_header(audio.clip, audio.segment, preparation.storage))
        if measured[1:] and source_rows > self.rows.table.num_rows:  # A sample has the longest row on purpose.
            measured.remove(max(measured))
        seconds, sizes = np.array(measured or [(0, 0)], float).T
        if windows := preparation.form.windows:
            hops = np.ceil(np.maximum(0, seconds - windows.seconds) / windows.hop)
            last = np.maximum(0, seconds - hops * windows.hop)
            seconds = hops * windows.seconds + last * (last >= windows.min_seconds)
        stored_bytes = self.sample[ENCODED].nbytes / stored_seconds * seconds.mean()
        totals = [(round(source_rows * sizes.mean()), round(source_rows * stored_bytes))]
        for other in preparation.others:
            sample, rows = as_first(self.sample, other.prefix), other.alone(self.rows)
            alone = dataclasses.replace(self, preparation=other.preparation, sample=sample, rows=rows)
            totals.append(alone.predict_audio_bytes(source_rows))
        return sum(before for before, _ in totals), sum(after for _, after in totals)

    def measure(self) -> list[MeasuredRow]:
        """Measure rows from all over the sample, and its longest clips. Return those that gave output."""
        if not self.sample.num_rows and self.rejects and self.transform.steps:
            raise SourceError(
                f"none of the {len(self.rejects)} rows sampled from all over the source can be used, so there is "
                f"nothing to measure. The first: {self.rejects[0]}"
                + f". {WITHOUT_AUDIO}"
                * (self.rejects[0].kind == MISSING_AUDIO and not self.loads_audio)
            )
        longest = np.argsort(-clip_seconds(self.sample), kind="stable")[:_LONGEST_ROWS].tolist()
        chosen = sorted({*spread(self.sample.num_rows, _MEASURED_ROWS), *longest})
        sample = self.sample if self.transform.steps else _without_clips(self.sample)
        for rows in (chosen, range(self.sample.num_rows)):  # A filter may have dropped all of the first choice.
            tables = [sample.slice(row, 1) for row in rows]
            measured = measure(self.transform, tables, most_samples(self.transform, list(map(clip_samples, tables))))
            if usable := [row for row in measured if row.output_rows]:
                return usable
            if measured and all(row.error for row in measured):
                error = measured[0].error
                raise TransformError(
                    f"the transform failed on every sampled row. The first: {self.places[rows[0]]}: "
                    f"{type(error).__name__}: {error}"
                ) from error
        if self.sample.num_rows:
            raise TransformError(
                f"the transform dropped all {self.sample.num_rows} sampled rows, so there is nothing to measure; "
                "size it without its filter, or give petaudio.convert rows_per_group"
            )
        return []


def survey(
    source: Source,
    spec: Any,
    audio: AudioOptions,
    storage: Storage,
    form: AudioForm | None = None,
    *,
    as_it_is: bool = False,
    timed: Sequence[str] | None = None,
) -> Survey:
    """Sample a source, find its audio, and bind the spec to it.

    Without a root, relative paths start beside a source that is in files, else at the working directory. Windows keep
    only their own entries of the `timed` columns, which are by default the spec's.
    """
    require_spec(spec)
    raw = _few_shards(_joined(source.schema, source.sample(_PROBED_ROWS)))
    loader = audio_loader(spec)
    root = audio.root or (str(loader.audio_root) if loader and loader.audio_root else None)
    choice = choose_columns(source, spec, dataclasses.replace(audio, root=root), raw, storage, as_it_is=as_it_is)
    clips, held, raw = choice.clips, choice.held, choice.additions.apply(raw)
    names = raw.table.column_names
    form = form or AudioForm()
    if form.windows:
        form.windows.require_function()
    if not clips and (loader or form != AudioForm()) and not source.rows:
        raise SourceError("the table has no rows; check its filters, and the files that it is read from")
    if not clips and form != AudioForm():
        option = next(iter(form.to_dict()), "embed_audio")
        raise OptionError(f"{option} is set, and no column is known to name audio; set audio_column")
    preparation = _preparation(
        choice, raw, storage, form, beside_source=source.in_files and not root, as_it_is=as_it_is
    )
    schema = preparation.schema(raw.table.schema)
    for name in names:
        if (stored_name := preparation.stored_name(name)) != name:
            if stored_name in names:
                raise SourceError(f"the source has a column {name!r}, a name that petaudio needs for audio; rename it")
            message = f"the column {name!r} is stored as {stored_name!r}, since petaudio needs that name for the audio"
            warnings.warn(message, PetaudioWarning, stacklevel=4)
    column = preparation.stored_name(clips.column) if clips else None
    inputs = Inputs(schema.names, column, audio.root, root, storage, audio.path_map, lists=list_columns(schema))
    inputs = dataclasses.replace(inputs, hidden=hidden_columns(spec, schema.names))
    transform = compile_spec(spec, inputs, last=[Constant(ROW_INDEX, 0)] * wants_row_index(spec, schema.names))
    optional = [
        *(clips.columns if clips else ()),
        *choice.others,
        *(other.prefix + name for other in preparation.others for name in AUDIO_TYPES),
    ]
    required = [name for name in dict.fromkeys(transform.required) if name in names and name not in optional]
    if timed is None:
        timed = timed_in_windows(spec, form)
    preparation = dataclasses.replace(preparation, required=required, timed=tuple(timed), channels=choice.channels)
    sample = _prepared(preparation, raw, schema)
    seconds = sample.decoded_seconds / max(1, sample.source_rows or 0)
    workload = Workload(1, clips is not None, seconds, _passed_seconds(preparation, raw, sample.table))
    places, rejects = list(sample.places), list(sample.rejects)
    understood = choice.understood(source, schema.names, audio)
    if timed:
        understood["timed"] = list(timed)
    if source.in_files and (name := named_split({place.source for place in raw.places})):
        understood["named_split"] = name
    return Survey(preparation, transform, sample.table, places, rejects, held, raw, workload, understood, bool(loader))


def timed_in_windows(spec: Any, form: AudioForm) -> tuple[str, ...]:
    """Name the spec's timed columns, if windows are cut."""
    return tuple(getattr(spec, "timed", ())) if form.windows else ()


def _preparation(
    choice: Choice, raw: Chunk, storage: Storage, form: AudioForm, *, beside_source: bool, as_it_is: bool
) -> Preparation:
    form = dataclasses.replace(form, embed=form.embed or choice.embeds)
    columns = WindowColumns() if as_it_is else WindowColumns.of(raw.table, choice.clips, form.windows)

    def watched(each: Choice) -> Watched:
        return each.watched._replace(bounds=tuple(name for name in each.watched.bounds if name not in columns.renamed))

    others = tuple(
        OtherAudio(name, Preparation(each.clips, storage, (), beside_source, form, watched=watched(each)))
        for name, each in choice.others.items()
    )
    return Preparation(
        choice.clips, storage, (), beside_source, form, as_it_is, choice.additions, others, watched(choice), columns
    )


def _prepared(preparation: Preparation, raw: Chunk, schema: pa.Schema) -> Chunk:
    """Prepare a sample's rows, or as many as a driver can be asked to: the longest, and then others at random."""
    if not preparation.clips or not raw.table.num_rows:
        return _joined(schema, preparation.apply(raw))
    order = permutation(raw.table.num_rows, 0).tolist()
    if has_durations(raw.table.schema):
        longest = int(np.nan_to_num(raw.table[nemo.DURATION].to_numpy()).argmax())
        order.insert(0, order.pop(order.index(longest)))
    chunks, size_bytes, seconds = list[Chunk](), 0, 0.0
    speech_seconds = 0.0
    for chunk in preparation.apply(Chunk(raw.table.take(order), [raw.places[row] for row in order], raw.rejects)):
        chunks.append(chunk)
        size_bytes, seconds = size_bytes + chunk.table.nbytes, seconds + chunk.decoded_seconds
        if preparation.form.cuts_at_pauses:
            speech_seconds += clip_seconds(chunk.table).sum()
        if size_bytes > _PREPARED_BYTES or seconds > _PREPARED_SECONDS or speech_seconds >= SPEECH_SECONDS:
            break
    table, places = (
        pa.concat_tables(chunk.table for chunk in chunks),
        [each for chunk in chunks for each in chunk.places],
    )
    numbers = {place: number for number, place in reversed(list(enumerate(raw.places)))}
    back = sorted(range(len(places)), key=lambda row: numbers[places[row]])
    rejects = sorted((each for chunk in chunks for each in chunk.rejects), key=lambda each: each.place.row)
    # A recording that was left in the middle of its windows has not been counted.
    seconds = max(seconds, float(clip_seconds(table).sum()) if preparation.form.embed else speech_seconds)
    table = pa.concat_tables([table[:0], *(table.slice(row, 1) for row in back)])  # Unlike `take`, this copies no clip.
    return Chunk(table, [places[row] for row in back], rejects, source_rows=len(set(places)), decoded_seconds=seconds)


def _without_clips(sample: pa.Table) -> pa.Table:
    """Empty a sample of its clips, which measuring would copy although no step reads them."""
    clips = [prefix + ENCODED for prefix in audio_prefixes(sample.column_names)]
    empty = pa.nulls(sample.num_rows, pa.binary())
    return pa.table({name: empty if name in clips else sample[name] for name in sample.column_names})


def _passed_seconds(preparation: Preparation, raw: Chunk, prepared: pa.Table) -> float:
    """Find how far into MP3 files the sampled segments lie, on average. That format has no index to seek by."""
    if not (preparation.clips and preparation.clips.segmented):
        return 0.0
    if not any(url.lower().endswith(".mp3") for url in prepared[URI].to_pylist()):
        return 0.0
    found = [each for some in preparation.prober.find(preparation.usable(raw)) for each in some]
    return float(np.mean([each.audio.segment.offset_seconds if each.audio else 0.0 for each in found]))


def _joined(schema: pa.Schema, chunks: Iterable[Chunk]) -> Chunk:
    """Join chunks, which audio can make large. Past a limit, the largest row stays, and every second of the others."""
    tables, places, rejects, size_bytes = [schema.empty_table()], list[Place](), list[Reject](), 0
    for chunk in chunks:
        tables.append(chunk.table)
        places += chunk.places
        rejects += chunk.rejects
        if (size_bytes := size_bytes + chunk.table.nbytes) > _SAMPLE_BYTES:
            table = pa.concat_tables(tables)
            largest = max(range(table.num_rows), key=lambda row: table.slice(row, 1).nbytes)
            kept = sorted({*range(0, table.num_rows, 2), largest})
            tables, places = [table.take(kept)], [places[row] for row in kept]
            size_bytes = tables[0].nbytes
    return Chunk(pa.concat_tables(tables).combine_chunks(), places, rejects)


def _few_shards(sample: Chunk) -> Chunk:
    """Keep a sample's rows from a few shards only, since finding a tarred row reads all of its shard's headers."""
    if nemo.SHARD not in sample.table.column_names:
        return sample
    ids = list(map(repr, sample.table[nemo.SHARD].to_pylist()))
    distinct = list(dict.fromkeys(ids))
    chosen = {distinct[at] for at in spread(len(distinct), _SAMPLED_SHARDS)}
    kept = [row for row, shard in enumerate(ids) if shard in chosen]
    return Chunk(sample.table.take(pa.array(kept, pa.int64())), [sample.places[row] for row in kept], sample.rejects)
