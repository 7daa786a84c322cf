# Settings for `petaudio convert`, `petaudio size` and jobs/convert.py. Override any key as key=value.
source: ???           # clips and their transcripts, such as LJ Speech
output: ???
audio_root: null      # null: beside the source

recipe: tacotron
transform:            # the recipe's options; the loader's spec should have the same
  sample_rate: 22050
  n_fft: 1024
  hop_length: 256
  n_mels: 80
  fmax: 8000.0
  frames_per_step: 1
  stft: false         # true adds the linear magnitudes

# The reader that the row groups must be safe for. Petastorm's own cannot pad a batch.
reader: petaudio
memory_budget: 1GiB
batch_size: 32

on_error: skip
max_error_rate: 0.02
