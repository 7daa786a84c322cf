"""The counterpart of `petastorm.pytorch`: loaders that make a reader's rows into batches of tensors."""

from petaudio.integrations.petastorm.pytorch import (
    BatchedDataLoader,
    DataLoader,
    InMemBatchedDataLoader,
    decimal_friendly_collate,
)

__all__ = ["BatchedDataLoader", "DataLoader", "InMemBatchedDataLoader", "decimal_friendly_collate"]
