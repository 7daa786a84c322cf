"""WebDataset's `pipe:` sources. The usual download commands are read as the URL that they name; none is ever run."""

import re
import shlex

from petaudio.errors import OptionError

PREFIX = "pipe:"
_URL = r"(?P<url>[^-\0][^\0]*)"
# Words are joined by NUL. Only options that change nothing about what is fetched are passed over.
_COMMANDS = [
    re.compile(command.replace(" ", "\0").replace("URL", _URL))
    for command in ("aws s3 cp URL -", "s3cmd get URL -", "(gsutil|gcloud storage) cp URL -",
                    "(gsutil|gcloud storage) cat URL", "curl URL", "cat URL")
]  # fmt: skip
_HARMLESS = re.compile(r"-[sSLfq]+|--(quiet|silent|location|fail|show-error|no-progress|only-show-errors)")
_RETRIES = re.compile(r"\s--(retry|retry-delay|connect-timeout)[ =]\d+(?=\s|$)|\s*\|\|\s*true\s*$")
_SHELL = re.compile(r"[|;&<>`$\n]")


def url_of_pipe(source: str) -> str:
    command = _RETRIES.sub("", source.removeprefix(PREFIX))
    try:
        words = [word for word in shlex.split(command) if not _HARMLESS.fullmatch(word)]
    except ValueError:
        words = []
    for pattern in () if _SHELL.search(command) else _COMMANDS:
        if match := pattern.fullmatch("\0".join(words)):
            return match["url"]
    raise OptionError(  # The command is not repeated, as it may hold a token.
        "this pipe: source is more than a plain `aws s3 cp URL -`, `gsutil cat URL`, `curl URL` or `cat PATH`, and "
        "petaudio runs no commands; give the URL itself, with any endpoint, headers or credentials in storage_options"
    )
