"""A report as HTML with no script and no outside file. All text goes through `_text`, as any of it may be users'."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import soundfile

from petaudio.base.display import Lines
from petaudio.inspection import charts
from petaudio.inspection.examples import HEARD_SECONDS, Example
from petaudio.inspection.findings import Findings
from petaudio.storage.credentials import redact

_LONGEST_TEXT = 400
# Browsers play no other rates.
_PLAYABLE_RATES = range(3000, 384_001)
_STYLE = """
.petaudio {font: 14px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 70rem; padding: 1rem}
.petaudio h1 {font-size: 1.3rem; overflow-wrap: anywhere}
.petaudio h2 {font-size: 1.1rem; margin: 1.6rem 0 .5rem}
.petaudio h3 {font-size: 1rem; margin: 1rem 0 .3rem}
.petaudio table {border-collapse: collapse}
.petaudio th, .petaudio td {text-align: left; vertical-align: top; padding: .2rem 1rem .2rem 0; color: inherit;
  background: #fff; border-bottom: 1px solid #e2e2e2; white-space: pre-wrap}
.petaudio td {overflow-wrap: anywhere; min-width: 5rem}
.petaudio img, .petaudio audio {display: block; width: 100%}
.petaudio .pair {display: grid; gap: 0 2rem; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr))}
.petaudio .pair > * {max-width: 36rem; min-width: 0}
"""


def fragment(title: str, lines: Lines, columns: Lines, findings: Findings, examples: Sequence[Example]) -> str:
    parts = [f"<h1>{_text(title)}</h1>", _labelled(lines), _pair(_charts(findings))]
    parts += ["<h2>Columns</h2>", _labelled(columns)]
    parts += ["<h2>Rows</h2>", *map(_example, examples)] if examples else []
    if findings.rejects:
        total, names = sum(findings.reject_kinds.values()), ("kind", "source", "line", "key", "reason")
        head = "".join(f"<th>{name}</th>" for name in names)
        rows = ("".join(f"<td>{_text(_place(row, name))}</td>" for name in names) for row in findings.rejects)
        parts += [f"<h2>Rejects ({len(findings.rejects):,} of {total:,})</h2>", _table([head, *rows])]
    return f'<div class="petaudio tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>{"".join(parts)}</div>'


def document(title: str, body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{_text(title)}</title>{body}</html>"
    )


def _place(reject: dict[str, Any], name: str) -> Any:
    if reject[name] is None:
        return f"row {reject['row']}" if name == "line" else ""
    return reject[name]


def _charts(findings: Findings) -> Iterable[str]:
    if findings.histogram:
        yield "<h2>Clip lengths</h2>" + _image(charts.durations(*findings.histogram), "Rows by clip length")
    if len(findings.group_bytes):
        title = "Row groups " + ("after the transform, as planned" if findings.target_bytes else "as stored")
        yield f"<h2>{title}</h2>" + _image(charts.groups(findings.group_bytes, findings.target_bytes), title)


def _example(example: Example) -> str:
    values = [(name, f"{len(v):,} bytes" if isinstance(v, bytes) else v) for name, v in example.values.items()]
    sides, samples, rate = [_labelled(values)], example.samples, example.sample_rate
    if samples is not None and len(samples):
        cut = f"<p>The first {HEARD_SECONDS} s.</p>" if len(samples) >= HEARD_SECONDS * rate else ""
        sides.append(_image(charts.clip(samples, rate), "Waveform and spectrogram") + _player(samples, rate) + cut)
    elif example.fault:
        sides.append(f"<p>{_text(example.fault)}</p>")
    return f"<h3>Row {example.number:,}</h3>{_pair(sides)}"


def _player(samples: np.ndarray, rate: int) -> str:
    if rate not in _PLAYABLE_RATES:
        return ""
    soundfile.write(file := io.BytesIO(), np.nan_to_num(samples).clip(-1, 1), rate, "PCM_16", format="WAV")
    return f'<audio controls src="{_data("audio/wav", file.getvalue())}"></audio>'


def _image(png: bytes, description: str) -> str:
    return f'<img alt="{description}" src="{_data("image/png", png)}">'


def _data(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _pair(sides: Iterable[str]) -> str:
    return f'<div class="pair">{"".join(f"<div>{side}</div>" for side in sides)}</div>'


def _labelled(lines: Iterable[tuple[str, Any]]) -> str:
    return _table(f"<th>{_text(label)}</th><td>{_text(value)}</td>" for label, value in lines)


def _table(rows: Iterable[str]) -> str:
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _text(value: Any) -> str:
    text = redact(str(value))
    text = text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
    return html.escape(text.encode(errors="replace").decode())
