# Loaders with 16 classes of 4 clips in each batch, for petaudio.make_dataloaders; see docs/load-batches.md.
recipe: classification
transform:
  seconds: 3.0
  label_column: label       # whole numbers; for names, list them in `labels`

train_ds:
  manifest_filepath: ???
  batch_size: 64
  balance: {by: "${transform.label_column}", exponent: 0, rows_per_value: 4}
