"""Arguments, exit status and messages."""

import argparse
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from petaudio.cli import commands
from petaudio.cli.settings import is_override, load_settings
from petaudio.errors import OptionError, PetaudioError
from petaudio.storage.credentials import redact
from petaudio.transforms.recipes import RECIPES
from petaudio.version import __version__

_COMMANDS = {
    "convert": (commands.convert, "SOURCE... OUTPUT", "write a source as Parquet, in row groups sized for a recipe"),
    "size": (commands.size, "SOURCE...", "measure a recipe on a source, and show how many rows a group may hold"),
}


def main(arguments: Sequence[str] | None = None, defaults: Mapping[str, Any] | None = None) -> int:
    """Returns 0, or 1 for a fault in the data, 2 for one in the arguments, and 130 after Ctrl-C."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    name = _top_parser().parse_args(words[:1]).command
    flags = vars(_command_parser(name).parse_intermixed_args(words[1:]))
    given, config, as_json = flags.pop("arguments", []), flags.pop("config", None), flags.pop("json", False)
    paths = [word for word in given if not is_override(word)]
    if name == "convert" and len(paths) > 1:
        flags["output"] = paths.pop()
    if "path_map" in flags:
        flags["path_map"] = dict(flags["path_map"])
    if paths:
        flags["source"] = paths
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # No pandas goes through it.
            settings = load_settings(config, [word for word in given if is_override(word)], flags, commands.KEYS)
            _COMMANDS[name][0]({**(defaults or {}), **settings}, as_json=as_json)
    except PetaudioError as error:
        print(f"petaudio: error: {redact(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, OptionError) else 1
    except KeyboardInterrupt:
        print("petaudio: interrupted", file=sys.stderr)
        return 130
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"petaudio: warning: {message}", file=sys.stderr)


def _top_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="petaudio", description="Audio metadata to Parquet that trains in bounded memory."
    )
    parser.add_argument("--version", action="version", version=f"petaudio {__version__}")
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, _, purpose) in _COMMANDS.items():
        choices.add_parser(name, help=purpose)
    return parser


def _command_parser(name: str) -> argparse.ArgumentParser:
    _, paths, purpose = _COMMANDS[name]
    parser = argparse.ArgumentParser(
        prog=f"petaudio {name}",
        usage=f"%(prog)s {paths} [key=value ...] [options]",
        description=purpose,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,  # An abbreviation would stop working when a later flag shares it.
    )
    add = parser.add_argument
    add("arguments", nargs="*", metavar=paths, help="paths or patterns; key=value overrides a key of the --config file")
    add("--config", metavar="YAML", help="a file of settings, such as conf/nsynth.yaml")
    add("--recipe", help=f"the transform to size for: {', '.join(RECIPES)}; set its options as transform.n_fft=512")
    add(
        "--audio-root",
        metavar="FOLDER",
        help="where relative audio names start (default: the source's folder), or a manifest's tar files",
    )
    add("--audio-column", metavar="NAME", help="the column that names the audio (default: inferred)")
    add("--path-map", type=_prefixes, action="append", metavar="OLD=NEW", help="replace the start of audio paths")
    add("--no-audio", dest="audio_column", action="store_false", help="treat the source as metadata alone")
    add("--memory-budget", metavar="SIZE", help="the future reader's memory (default: 1GiB)")
    add("--workers-count", type=int, metavar="N", help="the future reader's workers (default: 4)")
    add("--batch-size", type=int, metavar="N", help="the future reader's batch size (default: 64)")
    add("--reader", help="petastorm (default) or petaudio")
    add("--engine", help="auto (default), local or spark")
    add("--json", action="store_true", help="report as JSON")
    if name == "convert":
        add("--rows-per-group", type=int, metavar="N", help="use this group size, and measure nothing")
        add(
            "--on-error",
            metavar="ACTION",
            help="skip (default): a bad row goes to the rejects; raise: it stops the job",
        )
        add(
            "--max-error-rate",
            type=_rate,
            metavar="SHARE",
            help="the share of rows that may be bad (default: 0.02), or none",
        )
        add("--embed-audio", action="store_true", help="store each row's audio in the Parquet files")
        add(
            "--shuffle",
            action=argparse.BooleanOptionalAction,
            help="store rows in random order (default: if embedding)",
        )
        add("--seed", type=int, metavar="N", help="for --shuffle (default: 0)")
        add("--limit", type=int, metavar="N", help="convert only the first N rows, as a trial")
        add("--overwrite", action="store_true", help="replace the dataset in OUTPUT")
        add("--no-progress", dest="progress", action="store_false", help="print no bar and no summary")
    return parser


def _rate(text: str) -> float | None:
    try:
        return None if text.lower() in ("none", "null") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number between 0 and 1 nor none") from None


def _prefixes(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old and new):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form /old/folder=/new/folder")
    return old, new
