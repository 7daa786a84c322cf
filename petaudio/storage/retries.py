"""Telling why a request failed, trying it again where that can help, and saying what else can."""

import itertools
import random
import re
import ssl
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from petaudio.base.checks import require_int, require_positive
from petaudio.errors import PetaudioError
from petaudio.storage.waiting import Result, interruptible, pause, waiting

_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_ASKED_PAUSE_SECONDS = 60
_LASTING = (
    PermissionError | IsADirectoryError | NotADirectoryError | ssl.SSLCertVerificationError | pa.ArrowInvalid
    | TypeError | ImportError | NotImplementedError
)  # fmt: skip
_CREDENTIALS = "give credentials that allow it in storage_options"
_LATER = "try again later, or raise 'attempts' in storage_options"
_UNREACHED = "check the address and any proxy, or raise 'timeout_seconds' or 'attempts' in storage_options"
# Arrow and botocore tell these apart only in words.
_REMEDIES = {
    r"ACCESS_KEY|SIGNATURE_DOES|ExpiredToken|locate credentials": _CREDENTIALS,
    r"HTTP status 301|PermanentRedirect": "give the bucket's region as 'region_name' in storage_options",
    r"(?i:certificate)": "if the server has a certificate authority of its own, set SSL_CERT_FILE to its file, "
    "or for S3 give that file as 'verify' in storage_options",
    r"ProfileNotFound": "choose one that ~/.aws/config or ~/.aws/credentials has on this machine",
    r"(?i:slow.?down|service.?unavailable|internal.?(failure|error|server)|HTTP status (5\d\d|429))": _LATER,
    r"NETWORK_CONNECTION|(?i:connect)|Timeout": _UNREACHED,
}
_RANDOM = random.SystemRandom()


class RetryPolicy(NamedTuple):
    """The `storage_options` that are petaudio's own, for every scheme."""

    timeout_seconds: float = 30.0
    attempts: int = 5

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "RetryPolicy":
        policy = cls(**{name: options[name] for name in cls._fields if name in options})
        require_positive("timeout_seconds", policy.timeout_seconds)
        require_int("attempts", policy.attempts)
        return policy


class MissingOrForbiddenError(PermissionError):
    """A 403, which a CDN, or a bucket that may not be listed, also answers for a file that is not there."""


class WordedError(OSError):
    """A failure whose message already has its remedy."""


def retried(request: Callable[[], Result], attempts: int) -> Result:
    """Make a request that changes nothing, again if its failure may pass. It fails as `as_os_error` says."""
    with waiting():
        for attempt in itertools.count(1):
            try:
                return interruptible(request)
            except PetaudioError:
                raise
            except Exception as raised:  # Each of fsspec's packages has errors of its own.
                error = _real_error(raised)
                if attempt >= attempts or not _is_transient(error):
                    raise as_os_error(error, attempt) from error.__cause__
                growing = _FIRST_PAUSE_SECONDS * 2 ** min(attempt - 1, 6) * _RANDOM.uniform(0.5, 1.5)
                pause(max(growing, _asked_pause_seconds(error)))
    raise AssertionError


def as_os_error(error: BaseException, attempts: int = 1) -> OSError:
    """Word any client's error with its remedy. Only a file that the store says is missing is a FileNotFoundError."""
    status, text = _status(error), " ".join(str(error).split()).rstrip(".")
    if isinstance(error, FileNotFoundError | WordedError):
        return error
    if status in (404, 410):
        return FileNotFoundError()
    if status and _is_from(error, "aiohttp"):
        text = f"the {'proxy' if 'Proxy' in type(error).__name__ else 'server'} answered {status} "
        text = (text + getattr(error, "message", "")).strip()
    elif not isinstance(error, OSError) or not text:
        text = f"{type(error).__name__}: {text}".rstrip(": ")
    text += f" ({attempts} attempts)" * (attempts > 1)
    if status == 403 and _is_from(error, "aiohttp"):
        return MissingOrForbiddenError(
            f"{text}; {_CREDENTIALS}, as {{'headers': {{'Authorization': ...}}}}, "
            "or check the URL, since some servers say this of a file that is not there"
        )
    if status == 407:
        return PermissionError(f"{text}; put the proxy's user and password in its URL")
    if status == 401:
        return PermissionError(f"{text}; {_CREDENTIALS}")
    if status == 403 or isinstance(error, PermissionError) or "ACCESS_DENIED" in text:
        return MissingOrForbiddenError(
            f"{text}; {_CREDENTIALS}, or check the path, since a bucket that may not be listed says this of a file "
            "that is not there"
        )
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if re.search(sign, text)), None)
    remedy = _LATER if status and _is_transient(error) else remedy
    return WordedError(f"{text}; {remedy}" if remedy else text)


def _real_error(error: BaseException) -> BaseException:
    """Look behind the FileNotFoundError that fsspec's HTTP raises for every failure."""
    cause = error.__cause__
    if (
        isinstance(error, FileNotFoundError)
        and cause
        and (_is_from(cause, "aiohttp") or isinstance(cause, TimeoutError))
    ):
        return cause
    return error


def _is_transient(error: BaseException) -> bool:
    if _is_from(error, "botocore") or _is_from(error.__cause__, "botocore"):  # It has made the attempts itself.
        return False
    if status := _status(error):
        return status >= 500 or status in (408, 429)
    return not isinstance(error, FileNotFoundError | _LASTING)


def _status(error: BaseException) -> int | None:
    """Find the HTTP status in an error of aiohttp, of requests or httpx, or of gcsfs."""
    response = getattr(error, "response", None)
    places = ((error, "status"), (response, "status_code"), (error, "code"))
    found = (getattr(holder, name, None) for holder, name in places)
    return next((status for status in found if isinstance(status, int) and status >= 400), None)


def _asked_pause_seconds(error: BaseException) -> int:
    asked = str((getattr(error, "headers", None) or {}).get("Retry-After", ""))
    return min(int(asked[:9]), _LONGEST_ASKED_PAUSE_SECONDS) if asked.isdecimal() else 0


def _is_from(error: BaseException | None, package: str) -> bool:
    return type(error).__module__.partition(".")[0] == package
