"""Running a spec over a table: the work of `petaudio.apply`."""
