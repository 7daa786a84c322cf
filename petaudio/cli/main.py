"""The command line's entry point: arguments, exit status and messages."""

import argparse
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from petaudio.base.display import printable
from petaudio.base.version import __version__
from petaudio.cli import commands, flags
from petaudio.cli.settings import is_override, load_settings
from petaudio.errors import OptionError, PetaudioError
from petaudio.storage.credentials import redact

# Each has its function, its flags, its paths and its purpose. One that takes no paths takes no settings.
_COMMANDS = {
    "convert": (commands.convert, flags.convert, "SOURCE... OUTPUT", "write a source as Parquet, sized for a recipe"),
    "size": (commands.size, flags.size, "SOURCE...", "measure a recipe, and show how many rows a group may hold"),
    "inspect": (commands.inspect_dataset, flags.inspect, "DATASET", "show what a dataset holds"),
    "verify": (commands.verify_dataset, flags.verify, "DATASET", "check a dataset's files, and list what is wrong"),
    "update": (
        commands.update,
        flags.update,
        "DATASET TABLE...",
        "set or add columns, from Parquet files",
    ),
    "delete": (commands.delete, flags.delete, "DATASET", "remove the rows that pass some filters"),
    "restore": (commands.restore, flags.edit, "DATASET VERSION", "bring back the rows of an earlier version"),
    "compact": (commands.compact, flags.edit, "DATASET", "join small files, and erase earlier versions for good"),
    "bench": (commands.bench, flags.bench, "DATASET", "time a loader over a dataset, and name its bottleneck"),
    "recipes": (commands.recipes, flags.recipes, "", "list the recipes with their options and fields, or explain one"),
}


def main(arguments: Sequence[str] | None = None, defaults: Mapping[str, Any] | None = None) -> int:
    """Run a command. Return 0, or 1 for a fault in the data, 2 for one in the arguments, and 130 after Ctrl-C."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    name = _top_parser().parse_args(words[:1]).command
    options = vars(command_parser(name).parse_intermixed_args(words[1:]))
    given, config, as_json = options.pop("arguments", []), options.pop("config", None), options.pop("json", False)
    options |= _named_paths(name, [word for word in given if not is_override(word)])
    if "path_map" in options:
        options["path_map"] = dict(options["path_map"])
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # No pandas goes through it.
            settings = load_settings(config, [word for word in given if is_override(word)], options, commands.KEYS)
            _COMMANDS[name][0]({**(defaults or {}), **settings}, as_json=as_json)
            sys.stdout.flush()
    except PetaudioError as error:
        print(f"petaudio: error: {printable(redact(str(error)))}", file=sys.stderr)
        return 2 if isinstance(error, OptionError) else 1
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("petaudio: interrupted", file=sys.stderr)
        return 130
    return 0


def _named_paths(command: str, paths: list[str]) -> dict[str, Any]:
    """Give each of a command's paths the key that it has in the settings."""
    if not paths:
        return {}
    if command == "convert" and len(paths) > 1:
        return {"source": paths[:-1], "output": paths[-1]}
    if command == "update" and len(paths) > 1:
        return {"dataset": paths[:1], "table": paths[1:]}
    if command == "restore" and len(paths) > 1:
        return {"dataset": paths[:-1], "version": int(paths[-1]) if paths[-1].isdecimal() else paths[-1]}
    return {"dataset" if _COMMANDS[command][2].startswith("DATASET") else "source": paths}


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"petaudio: warning: {printable(str(message))}", file=sys.stderr)


def _top_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="petaudio", description="Audio metadata to Parquet that trains in bounded memory."
    )
    parser.add_argument("--version", action="version", version=f"petaudio {__version__}")
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (*_, purpose) in _COMMANDS.items():
        choices.add_parser(name, help=purpose)
    return parser


def command_parser(name: str) -> argparse.ArgumentParser:
    _, add_flags, paths, purpose = _COMMANDS[name]
    parser = argparse.ArgumentParser(
        prog=f"petaudio {name}",
        usage=f"%(prog)s {paths} [key=value ...] [options]" if paths else None,
        description=purpose,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,  # An abbreviation would stop working when a later flag shares it.
    )
    add = parser.add_argument
    if paths:
        add("arguments", nargs="*", metavar=paths, help="paths or patterns; key=value overrides a key of --config")
        add("--config", metavar="YAML", help="a file of settings, such as conf/nsynth.yaml")
    add("--json", action="store_true", help="report as JSON")
    add_flags(add)
    return parser
