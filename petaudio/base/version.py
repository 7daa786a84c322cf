"""The release, which the driver and its executors must share."""

__version__ = "0.2.0"
