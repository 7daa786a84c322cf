"""Finding a row's audio: files, segments, tar members and audio that has moved."""
