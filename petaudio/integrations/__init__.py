"""petaudio behind the interfaces of other libraries."""
