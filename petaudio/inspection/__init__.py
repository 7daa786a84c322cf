"""The report of `petaudio inspect` and the checks of `petaudio verify`."""
