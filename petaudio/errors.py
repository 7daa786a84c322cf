"""The errors that a user can cause, and the category of petaudio's warnings."""


class PetaudioError(Exception):
    """Base of every error caused by arguments, data or the environment."""


class OptionError(PetaudioError, ValueError):
    """An argument or a configuration value cannot be used."""


class StorageError(PetaudioError):
    """A file or folder cannot be read or written."""


class MissingFileError(StorageError):
    """A file is not there."""


class AudioError(PetaudioError):
    """A clip cannot be found or decoded."""


class SourceError(PetaudioError):
    """A source as a whole cannot be read."""


class DatasetError(PetaudioError):
    """A folder holds no dataset, or a damaged one."""


class TransformError(PetaudioError):
    """A transform failed on a row."""


class ConversionError(PetaudioError):
    """A conversion stopped, and committed nothing."""


class MemoryBudgetError(PetaudioError, ValueError):
    """A loader cannot run within its budget; `needed_bytes` is the smallest budget that works."""

    def __init__(self, message: str, needed_bytes: int = 0) -> None:
        super().__init__(message)
        self.needed_bytes = needed_bytes


class PetaudioWarning(UserWarning):
    """Something that the user should know, though the work goes on."""


def reason_of(error: BaseException | None) -> str:
    """Word an error for a message about a row: ours as it is, and any other with its type."""
    return str(error) if isinstance(error, PetaudioError) else f"{type(error).__name__}: {error}"
