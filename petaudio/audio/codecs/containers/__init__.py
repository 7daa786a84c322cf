"""The structure of audio files, which shows what decoders pass over: a missing end, a hole, or a second stream.

Each format has a *walk*: a generator of the seconds that are sound so far, which raises `UndecodableError` where the
damage is. It is advanced in step with decoding, so a segment before the damage is kept, and a remote file's blocks are
still at hand. A walk that can only tell whether the end is there yields infinity first.
"""
