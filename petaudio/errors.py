"""The errors that a user can cause, and the category of petaudio's warnings."""


class PetaudioError(Exception):
    """The base of every error that arguments, data or the environment can cause.

    Its message says what was found, where, and what to do. The subclasses are in `petaudio.errors`.

    Examples:
        >>> try:
        ...     dataset.to_pandas(["speeker"])
        ... except petaudio.PetaudioError as error:
        ...     print(error)
        columns names 'speeker', which is not a column; did you mean 'speaker'? choose from ...
    """


class OptionError(PetaudioError, ValueError):
    """The error for an argument or a configuration value that cannot be used."""


class NoDataAvailableError(OptionError):
    """The error for a shard that would get no rows. The name is Petastorm's.

    Examples:
        >>> issubclass(petaudio.NoDataAvailableError, petaudio.PetaudioError)
        True
    """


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

    Args:
        message: What went wrong, and what to do.
        rejects_url: The value of the attribute. Default: None.

    Attributes:
        rejects_url: If the conversion stopped on `max_error_rate`, a Parquet file of the rejects that it had seen,
            which stays until the next commit. Otherwise None.
    """

    def __init__(self, message: str, rejects_url: str | None = None) -> None:
        super().__init__(message)
        self.rejects_url = rejects_url


class MemoryBudgetError(PetaudioError, ValueError):
    """The error for a loader that cannot run within its memory budget.

    It is raised when the loader is made. It can come later only where sizes had to be measured on a few rows, as for
    the output of your own functions, and other rows turn out much larger.

    Args:
        message: What does not fit, and what to do.
        needed_bytes: The value of the attribute. Default: 0.

    Attributes:
        needed_bytes: The smallest budget that works, in bytes.

    Examples:
        >>> spec = petaudio.make_transform_spec("asr")
        >>> try:
        ...     loader = petaudio.make_torch_dataloader(dataset, spec, memory_budget="1MiB")
        ... except petaudio.MemoryBudgetError as error:
        ...     loader = petaudio.make_torch_dataloader(dataset, spec, memory_budget=error.needed_bytes)
        >>> len(loader)
        1
    """

    def __init__(self, message: str, needed_bytes: int = 0) -> None:
        super().__init__(message)
        self.needed_bytes = needed_bytes


class PetaudioWarning(UserWarning):
    """The category of petaudio's warnings, which tell of something that you should know while the work goes on.

    Examples:
        Make them errors, so that a job cannot pass over one:

        >>> import warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", petaudio.PetaudioWarning)
        ...     petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec("asr", training=True))
        Traceback (most recent call last):
        petaudio.errors.PetaudioWarning: the spec is for training and shuffle is off; pass shuffle=True
    """


def reason_of(error: BaseException | None) -> str:
    """Word an error for a message about a row: ours as it is, and any other with its type."""
    return str(error) if isinstance(error, PetaudioError) else f"{type(error).__name__}: {error}"
