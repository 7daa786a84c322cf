# Settings for `petaudio convert`, `petaudio size` and jobs/convert.py. Override any key as key=value.
source: ???           # a table with a column for each recording
output: ???
audio_root: null      # null: beside the source
audio_column: [noisy, clean]

recipe: pairs
transform:            # the recipe's options; the loader's spec should have the same
  sample_rate: 16000
  seconds: 2.0

reader: petaudio
memory_budget: 1GiB
batch_size: 16
