# Settings for `petaudio convert`, `petaudio size` and jobs/convert.py. Override any key as key=value.
source: ???           # NSynth's examples.json
output: ???
audio_root: null      # null: beside the source, or in audio/ there

recipe: nsynth
transform:            # the recipe's options; the loader's spec should have the same
  sample_rate: 16000
  seconds: 4.0
  n_fft: 1024
  hop_length: 256

# The reader that the row groups must be safe for
reader: petastorm
memory_budget: 1GiB
workers_count: 4
batch_size: 64

on_error: skip
max_error_rate: 0.02
