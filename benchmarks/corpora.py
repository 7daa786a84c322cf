"""The speed benchmark's generated data: audio, the records that peers read, and petaudio's dataset of the same."""

import io
import json
import os
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

import petaudio
from benchmarks.notes import write_notes

ROWS, SHARD_ROWS, TABLE_ROWS = 2048, 64, 100_000
_DISTINCT = 256
_WORDS = ("the", "printing", "of", "a", "quiet", "river,", "was", "heard", "in", "every", "northern", "town.")


@dataclass(frozen=True)
class Corpus:
    """`kind` is "notes", "table", "shards", "transcoded", or the extension of a file for each utterance."""

    kind: str
    sample_rate: int = 0

    @property
    def folder(self) -> Path:
        return Path("out/bench", f"{self.kind}-{self.sample_rate}").resolve()

    @property
    def dataset(self) -> Path:
        return self.folder / "dataset"

    def records(self, rows: int | None = None) -> list[dict]:
        """Each has the `path` of its audio. Past the last, they start again."""
        records = json.loads((self.folder / "records.json").read_text())
        return [records[number % len(records)] for number in range(rows or len(records))]

    def shards(self, rows: int) -> list[str]:
        numbers = range(-(-rows // SHARD_ROWS))
        return [str(self.folder / f"{number % (ROWS // SHARD_ROWS):03}.tar") for number in numbers]

    def write(self, recipe: str) -> None:
        if (self.folder / "records.json").exists():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        if self.kind == "table":
            self.dataset.mkdir(exist_ok=True)
            pq.write_table(pa.table(table_columns(np.arange(TABLE_ROWS))), self.dataset / "part-0.parquet")
            records = []
        elif self.kind == "transcoded":
            records = self._transcoded(recipe)
        else:
            source, records = self._notes() if self.kind == "notes" else self._speech()
            spec = petaudio.make_transform_spec(recipe)
            petaudio.convert(
                source, self.dataset, spec, engine="local", reader="petaudio", overwrite=True, progress=False
            )
        (self.folder / "records.json").write_text(json.dumps(records))

    def _transcoded(self, recipe: str) -> list[dict]:
        """The MP3 corpus, transcoded. Peers get each row's stored audio as a WAV file."""
        (mp3 := Corpus("mp3", 44100)).write(recipe)
        options = {"engine": "local", "reader": "petaudio", "overwrite": True, "progress": False}
        transcode, spec = {"sample_rate": self.sample_rate, "channels": "mean"}, petaudio.make_transform_spec(recipe)
        dataset = petaudio.convert(mp3.dataset, self.dataset, spec, transcode=transcode, **options)
        records = []
        for number, (text, audio) in enumerate(dataset.to_pandas(["text", "audio_encoded"]).values):
            (path := self.folder / f"{number:04}.wav").write_bytes(audio)
            records.append({"path": str(path), "text": text})
        return records

    def _notes(self) -> tuple[Path, list[dict]]:
        examples = write_notes(self.folder, ROWS)
        return examples, [
            {name: note[name] for name in ("note", "note_str", "pitch", "velocity")}
            | {"path": str(self.folder / "audio" / f"{note['note_str']}.wav")}
            for note in json.loads(examples.read_text()).values()
        ]

    def _speech(self) -> tuple[Path | list[str], list[dict]]:
        """Utterances of 3 to 10 s. Past the first few hundred, files are hard links to earlier ones."""
        random, records = np.random.default_rng(0), []
        for number in range(ROWS):
            path = self.folder / f"{number:04}.{'flac' if self.kind == 'shards' else self.kind}"
            path.unlink(missing_ok=True)
            if number < _DISTINCT:
                soundfile.write(
                    path, _voice(random, 3 + 7 * number / (_DISTINCT - 1), self.sample_rate), self.sample_rate
                )
            else:
                os.link(records[number % _DISTINCT]["path"], path)
            records.append({"path": str(path), "text": " ".join(random.choice(_WORDS, random.integers(12, 24)))})
        records = [records[number] for number in random.permutation(ROWS)]
        if self.kind == "shards":
            for number, shard in enumerate(self.shards(ROWS)):
                _write_shard(shard, records[number * SHARD_ROWS :][:SHARD_ROWS])
            return self.shards(ROWS), records
        lines = (json.dumps({"audio_filepath": record["path"], "text": record["text"]}) for record in records)
        (manifest := self.folder / "manifest.jsonl").write_text("\n".join(lines))
        return manifest, records


def table_columns(notes: np.ndarray) -> dict[str, np.ndarray]:
    """Metadata alone: six integers and two floats, all functions of the row's number."""
    whole = {"pitch": 128, "velocity": 127, "instrument": 1006, "family": 11, "source": 3}
    floats = {"loudness": np.sin(notes), "seconds": 4 + np.cos(notes)}
    columns = {"note": notes} | {name: notes * 7919 % count for name, count in whole.items()}
    return columns | {name: values.astype(np.float32) for name, values in floats.items()}


def _voice(random: np.random.Generator, seconds: float, sample_rate: int) -> np.ndarray:
    """Syllables of a gliding buzz and of breath. FLAC halves it, as it does speech."""
    time = np.arange(round(seconds * sample_rate), dtype=np.float32) / sample_rate
    phase = 2 * np.pi * random.uniform(90, 240) * (time + 0.01 * np.sin(9 * time))
    buzz = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 13))
    level = 0.1 + np.sin(random.uniform(8, 14) * time) ** 2
    return level * (0.15 * buzz + 2e-3 * random.standard_normal(len(time), np.float32))


def _write_shard(path: str, records: list[dict]) -> None:
    with tarfile.open(path, "w") as archive:
        for record in records:
            audio, caption = Path(record["path"]), json.dumps({"text": [record["text"]]}).encode()
            for name, content in ((audio.name, audio.read_bytes()), (f"{audio.stem}.json", caption)):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
