# Settings for `petaudio convert`, `petaudio size` and jobs/convert.py. Override any key as key=value.
source: ???           # clips and their captions
output: ???
audio_root: null      # null: beside the source

recipe: clap
transform:            # the recipe's options; the loader's spec should have the same
  sample_rate: 48000
  samples: 10000
  text_column: null   # null: text, caption, captions or txt
  all_captions: false

# The reader that the row groups must be safe for
reader: petaudio
memory_budget: 1GiB
batch_size: 128

on_error: skip
max_error_rate: 0.02
