# Settings for `petaudio convert`, `petaudio size` and jobs/convert.py. Override any key as key=value.
source: ???           # clips and their transcripts
output: ???
audio_root: null      # null: beside the source

recipe: asr
transform:            # the recipe's options; the loader's spec should have the same
  sample_rate: 16000
  text_column: null   # null: text, sentence, transcription or txt
  labels: null        # the characters, to get tokens: [" ", a, b, c]

# The reader that the row groups must be safe for. Petastorm's own cannot pad a batch.
reader: petaudio
memory_budget: 1GiB
batch_size: 32

on_error: skip
max_error_rate: 0.02
