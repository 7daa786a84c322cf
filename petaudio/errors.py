"""The errors that a user can cause, and the category of petaudio's warnings."""


class PetaudioError(Exception):
    """The base of every error caused by arguments, data or the environment."""


class OptionError(PetaudioError, ValueError):
    """The error for an argument or a configuration value that cannot be used."""


class StorageError(PetaudioError):
    """The error for a file or folder that cannot be read or written."""


class MissingFileError(StorageError):
    """The error for a file that is not there."""


class AudioError(PetaudioError):
    """The error for a clip that cannot be found or decoded."""


class SourceError(PetaudioError):
    """The error for a source that cannot be read as a whole."""


class DatasetError(PetaudioError):
    """The error for a folder that holds no dataset, or a damaged one."""


class TransformError(PetaudioError):
    """The error for a transform that failed on a row."""


class ConversionError(PetaudioError):
    """The error for a conversion that stopped, and committed nothing.

    If it stopped on `max_error_rate`, `rejects_url` is a Parquet file of the rejects that it had seen.
    """

    def __init__(self, message: str, rejects_url: str | None = None) -> None:
        super().__init__(message)
        self.rejects_url = rejects_url


class MemoryBudgetError(PetaudioError, ValueError):
    """The error for a loader that cannot run within its budget; `needed_bytes` is the smallest budget that works."""

    def __init__(self, message: str, needed_bytes: int = 0) -> None:
        super().__init__(message)
        self.needed_bytes = needed_bytes


class PetaudioWarning(UserWarning):
    """A warning of something that the user should know, though the work goes on."""


def reason_of(error: BaseException | None) -> str:
    """Word an error for a message about a row: ours as it is, and any other with its type."""
    return str(error) if isinstance(error, PetaudioError) else f"{type(error).__name__}: {error}"
