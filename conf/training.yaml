# Loaders for petaudio.make_dataloaders and the Lightning DataModule; see docs/use-a-trainer.md.
recipe: asr
transform:                  # the recipe's options; a section's own `transform` adds to them
  sample_rate: 16000
  labels: " abcdefghijklmnopqrstuvwxyz'"

train_ds:                   # takes the options of petaudio.make_torch_dataloader, and NeMo's keys
  manifest_filepath: ???    # a manifest, a converted dataset, or any other source
  batch_size: 32
  shuffle: true
  max_duration: 16.7
  memory_budget: 1GiB
  augmentor:
    gain: {prob: 0.5}

validation_ds:
  manifest_filepath: null   # null: no loader
  batch_size: ${train_ds.batch_size}
  memory_budget: 512MiB

test_ds:
  manifest_filepath: null
  batch_size: ${train_ds.batch_size}
  memory_budget: 512MiB
