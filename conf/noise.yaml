# Loaders with recorded rooms and noise, for petaudio.make_dataloaders; see docs/transform-audio.md.
recipe: asr
rooms: ???                  # each a converted dataset, a folder of audio or a NeMo manifest
noises: ???

train_ds:
  manifest_filepath: ???
  batch_size: 32
  augmentor:
    impulse: {prob: 0.3, manifest_path: "${rooms}"}
    noise: {prob: 0.5, manifest_path: "${noises}", min_snr_db: 5, max_snr_db: 20}
