"""Each command's flags. A flag that is not given sets nothing, so a configuration file can."""

import argparse
from collections.abc import Callable
from typing import Any

import yaml

from petaudio.transforms.recipes import RECIPES

Add = Callable[..., Any]


class _Names(argparse.Action):
    """A flag that gives one name, or a list of them if it is repeated."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        before = getattr(namespace, self.dest, None)
        setattr(namespace, self.dest, [*([before] if isinstance(before, str) else before), value] if before else value)


def size(add: Add) -> None:
    _audio(add)
    _recipe(add)
    add("--memory-budget", metavar="SIZE", help="the future reader's memory (default: 1GiB)")
    add("--workers-count", type=int, metavar="N", help="the future reader's workers (default: 4)")
    add("--batch-size", type=int, metavar="N", help="the future reader's batch size (default: 64)")
    add("--reader", help="petastorm (default) or petaudio")
    add("--embed-audio", action="store_true", help="store each row's audio in the Parquet files")
    add("--transcode", type=_options, metavar="K=V,...", help="embed it as sample_rate=16000,channels=mean,format=wav")
    add(
        "--windows",
        type=_options,
        metavar="K=V,...",
        help="cut it into rows: seconds=10,hop_seconds=5; or at pauses: seconds=30,cut=silence or cut=module:function",
    )
    add("--segments", type=_options, metavar="K=V,...", help="the bounds' columns: start=onset,end=offset,unit=seconds")
    add("--no-segments", dest="segments", action="store_false", help="take each file whole")
    add("--column-names", type=lambda text: text.split(","), metavar="A,B,...", help="name a list's columns")
    add("--text-column", metavar="NAME", help="the transcripts' column (default: inferred)")
    add("--no-text", dest="text_column", action="store_false", help="the source has no transcripts")
    add("--channel-column", metavar="NAME", help="the column that says which channel a row is")
    add("--no-channel", dest="channel_column", action="store_false", help="each row has all channels")
    add("--path-pattern", metavar="PATTERN", help="make columns of each path, as in '{speaker}/{clip}.wav'")
    add("--engine", help="auto (default), local or spark")


def convert(add: Add) -> None:
    size(add)
    add("--rows-per-group", type=int, metavar="N", help="use this group size, and measure nothing")
    add("--on-error", metavar="ACTION", help="skip (default): a bad row goes to the rejects; raise: it stops the job")
    add("--max-error-rate", type=_rate, metavar="SHARE", help="the share that may be bad (default: 0.02), or none")
    add("--shuffle", action=argparse.BooleanOptionalAction, help="store rows in random order (default: if embedding)")
    add("--seed", type=int, metavar="N", help="for --shuffle (default: 0)")
    add("--limit", type=int, metavar="N", help="convert only the first N rows, as a trial")
    add("--overwrite", action="store_true", help="replace the dataset in OUTPUT")
    add("--append", action="store_true", help="add to the dataset in OUTPUT, as its next version")
    add("--no-progress", dest="progress", action="store_false", help="print no bar and no summary")


def inspect(add: Add) -> None:
    _audio(add, choose_column=False)
    add("--html", metavar="FILE", help="also write a page with charts, players and the rejects")
    add("--rows", type=int, metavar="N", help="the rows that the page shows (default: 4)")


def verify(add: Add) -> None:
    add("--audio", action="store_true", help="also decode every clip")
    _audio(add, choose_column=False)


def edit(add: Add) -> None:
    add("--dataset-version", type=int, metavar="N", help="fail unless this is the newest version")
    add("--engine", help="auto (default), local or spark")


def update(add: Add) -> None:
    add("--on", action=_Names, metavar="NAME", help="the column to match by, or row_index; repeat for more")
    edit(add)


def delete(add: Add) -> None:
    add(
        "--where",
        action="append",
        metavar="'COLUMN OP VALUE'",
        help="such as 'speaker = 7' or 'uid in [a, b]'; repeat for tests that must all hold",
    )
    edit(add)


def bench(add: Add) -> None:
    _audio(add)
    _recipe(add)
    add("--memory-budget", metavar="SIZE", help="the loader's memory (default: a quarter of what is available)")
    add("--workers-count", type=int, metavar="N", help="the loader's threads (default: the cores, up to 8)")
    add("--batch-size", type=int, metavar="N", help="rows in a batch (default: 32)")
    add("--max-batch-seconds", type=float, metavar="S", help="bucket by duration, with this much audio in a batch")
    add("--shuffle", action=argparse.BooleanOptionalAction, help="as in training (default: on)")
    add("--device", help="cpu (default) or cuda")
    add("--device-features", action=argparse.BooleanOptionalAction, help="make features there (default: on cuda)")
    add("--process", action="store_true", help="run the loader in a process of its own")
    add("--cache-dir", metavar="FOLDER", help="keep there what is read from an object store")
    add("--on-error", metavar="ACTION", help="raise (default) or skip")
    add("--batches", type=int, metavar="N", help="stop after N batches (default: a whole epoch)")
    add("--no-progress", dest="progress", action="store_false", help="print no bar")


def recipes(add: Add) -> None:
    add("recipe", nargs="?", metavar="NAME", help=f"the recipe to explain: {', '.join(RECIPES)} (default: list all)")


def _recipe(add: Add) -> None:
    add(
        "--recipe",
        help=f"the transform: {', '.join(RECIPES)}; set its options (see `petaudio recipes`) as transform.n_fft=512",
    )


def _audio(add: Add, *, choose_column: bool = True) -> None:
    add("--dataset-version", type=int, metavar="N", help="read this version of a dataset or a Delta table")
    add("--audio-root", metavar="FOLDER", help="where relative audio names start, or a manifest's tar files")
    add("--path-map", type=_prefixes, action="append", metavar="OLD=NEW", help="replace the start of audio paths")
    if choose_column:
        add(
            "--audio-column",
            action=_Names,
            metavar="NAME",
            help="the audio's column (default: inferred); repeat for more",
        )
        add("--no-audio", dest="audio_column", action="store_false", help="treat the source as metadata alone")


def _rate(text: str) -> float | None:
    try:
        return None if text.lower() in ("none", "null") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number between 0 and 1 nor none") from None


def _options(text: str) -> dict[str, Any]:
    pairs = [pair.partition("=") for pair in text.split(",")]
    if not all(key and value for key, _, value in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form key=value,key=value")
    try:
        return {key.strip(): yaml.safe_load(value) for key, _, value in pairs}
    except yaml.YAMLError:
        raise argparse.ArgumentTypeError(f"{text!r} has a value that is neither a number nor a word") from None


def _prefixes(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old and new):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form /old/folder=/new/folder")
    return old, new
