# Settings for `petaudio convert`, `petaudio size` and jobs/convert.py. Override any key as key=value.
source: ???           # clips of up to 30 s, and their transcripts
output: ???
audio_root: null      # null: beside the source

recipe: whisper
transform:            # the recipe's options; the loader's spec should have the same
  tokenizer: openai/whisper-tiny   # a model's name or folder; for features alone, set all three keys to null
  language: english
  task: transcribe

reader: petaudio
memory_budget: 1GiB
batch_size: 16
