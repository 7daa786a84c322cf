"""From a row to its audio: finding files, segments, tar members and audio that has moved."""
