"""Commands that stand for audio, as in Kaldi's wav.scp. None is ever run."""

import posixpath
import shlex
from typing import NamedTuple

import soundfile

from petaudio.audio.codecs.clip import Clip
from petaudio.clips.bounds import BadValueError
from petaudio.storage.files import Storage

# What each program may be told without changing the samples.
_HARMLESS = {
    "flac": {"-c", "-d", "-s", "-cd", "-dc", "-cds", "-csd", "-dcs", "-dsc", "--decode", "--stdout", "--silent"},
    "sox": {"-", "-q", "-V0", "-V1", "-D", "-R"},
    "cat": set(),
    "sph2pipe": {"-p"},
    "ffmpeg": {"-i", "-", "pipe:", "pipe:1", "-y", "-vn", "-nostdin", "-nostats", "-hide_banner"},
}
_SOX_FORMAT = {
    "-r": "rate",
    "--rate": "rate",
    "-c": "channels",
    "--channels": "channels",
    "-b": "bits",
    "--bits": "bits",
}
_FORMAT = {"sox": _SOX_FORMAT, "ffmpeg": {"-ar": "rate", "-ac": "channels"}}
# Each takes the first channel, which changes nothing in a file that has only that one.
_FIRST_CHANNEL = {("sph2pipe", "-c"): "1", ("ffmpeg", "-map_channel"): "0.0.0"}
_CHOICES = {
    ("sox", "-t"): ("wav", "flac", "sph"),
    ("sox", "-e"): ("signed", "signed-integer"),
    ("sph2pipe", "-f"): ("wav", "rif"),
    ("ffmpeg", "-f"): ("wav",),
    ("ffmpeg", "-acodec"): ("pcm_s16le",),
    ("ffmpeg", "-threads"): ("0", "1", "2", "4", "8"),
    ("ffmpeg", "-loglevel"): ("quiet", "panic", "fatal", "error", "warning"),
    ("ffmpeg", "-v"): ("quiet", "panic", "fatal", "error", "warning", "0", "8"),
}
_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_16": 16, "ULAW": 16, "ALAW": 16, "PCM_24": 24, "PCM_32": 32}


class Command(NamedTuple):
    """A command that gives the samples of `file`, provided that it has the rate, channels and bits in `form`."""

    text: str
    file: str
    form: dict[str, int]

    def require_unchanged(self, clip: Clip, storage: Storage) -> None:
        if not self.form:
            return
        try:
            with storage.open(clip.url) as file, soundfile.SoundFile(file) as sound:
                has = {"rate": sound.samplerate, "channels": sound.channels, "bits": _BITS.get(sound.subtype, 64)}
        except soundfile.SoundFileError:
            raise _refusal(self.text, f"may change {clip}, whose format is not known") from None
        for key, wanted in self.form.items():
            if wanted != has[key] and not (key == "bits" and wanted > has[key]):
                raise _refusal(self.text, f"changes the {key} of {clip} to {wanted}", resamples=key == "rate")


def parse_command(text: str) -> Command | None:
    """Read a name that ends in a pipe. Raises BadValueError unless it only decodes one file."""
    if not text.rstrip().endswith("|"):
        return None
    try:
        program, *words = shlex.split(text.rstrip().removesuffix("|"))
    except ValueError:
        raise _refusal(text, "cannot be made out") from None
    program, files, form, rest = posixpath.basename(program), list[str](), dict[str, int](), iter(words)
    for word in rest:
        if word in _FORMAT.get(program, ()) and files and (value := next(rest, "")):
            thousands = value.removesuffix("k") + "000" * value.endswith("k")
            form[_FORMAT[program][word]] = int(thousands) if thousands.isdecimal() else 0
        elif (program, word) in _CHOICES and next(rest, "") in _CHOICES[program, word]:
            continue
        elif (program, word) in _FIRST_CHANNEL and next(rest, "") == _FIRST_CHANNEL[program, word]:
            form["channels"] = 1
        elif word not in _HARMLESS.get(program, ()):
            files.append(word)
    if program not in _HARMLESS or len(files) != 1 or files[0].startswith("-") or set(files[0]) & set("|;&$`<>"):
        raise _refusal(text, "does more than decode a file")
    return Command(text, files[0], form)


def _refusal(text: str, why: str, *, resamples: bool = False) -> BadValueError:
    return BadValueError(
        f"the command {text!r:.200} {why}, and petaudio never runs a command; write its output to a file, "
        "and name that" + "; or name the original file, and resample it in the transform" * resamples
    )
