# Settings for `petaudio convert`, `petaudio size` and jobs/convert.py. Override any key as key=value.
source: ???           # clips and their classes
output: ???
audio_root: null      # null: beside the source

recipe: classification
transform:            # the recipe's options; the loader's spec should have the same
  sample_rate: 16000
  seconds: null       # null: whole clips
  label_column: label
  labels: null        # the classes in the order of their ids; null if the column holds numbers
  features: null      # or log_mel, mfcc

# The reader that the row groups must be safe for. Petastorm's own cannot pad a batch.
reader: petaudio
memory_budget: 1GiB
batch_size: 128

on_error: skip
max_error_rate: 0.02
