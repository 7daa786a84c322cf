# Loaders of Kaldi's filter banks, for petaudio.make_dataloaders; see docs/transform-audio.md.
recipe: asr
transform:
  labels: " abcdefghijklmnopqrstuvwxyz'"
  fbank: {n_mels: 80}       # KaldiFbank's options; for icefall, add scale: 1, snip_edges: false, fmax: -400
  removed_fields: [audio, audio_lengths]

train_ds:
  manifest_filepath: ???    # a Kaldi data directory, a converted dataset, or any other source
  max_batch_seconds: 300
