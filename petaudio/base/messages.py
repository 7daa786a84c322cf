"""Messages on what a job is doing, which go to the logger `petaudio`."""

import logging
from typing import TextIO

logger = logging.getLogger("petaudio")


def announce(message: str, *, shown: bool, file: TextIO | None = None) -> None:
    """Log a message. If it is to be `shown`, and logging is not set up to do that, print it."""
    logger.info("%s", message)
    if shown and not (logger.isEnabledFor(logging.INFO) and logger.hasHandlers()):
        print(message, file=file, flush=True)
