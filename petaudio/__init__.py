"""Audio metadata to sized Parquet with Spark, and from there to PyTorch batches under a memory budget.

The names listed here, and those in `petaudio.steps`, are the public interface.
"""

from petaudio import steps
from petaudio.api import convert, inspect_dataset, make_torch_dataloader, open_dataset, plan_row_groups
from petaudio.audio.synthesis import synthesize_note
from petaudio.dataset.dataset import Dataset
from petaudio.dataset.mixture import mix
from petaudio.errors import MemoryBudgetError, PetaudioError, PetaudioWarning
from petaudio.integrations.converter import SparkDatasetConverter, make_spark_converter
from petaudio.integrations.dataloaders import make_dataloaders
from petaudio.sizing.plan import RowGroupPlan
from petaudio.transforms.factory import make_transform_spec
from petaudio.transforms.spec import TransformSpec
from petaudio.version import __version__

__all__ = [
    "Dataset",
    "MemoryBudgetError",
    "PetaudioError",
    "PetaudioWarning",
    "RowGroupPlan",
    "SparkDatasetConverter",
    "TransformSpec",
    "__version__",
    "convert",
    "inspect_dataset",
    "make_dataloaders",
    "make_spark_converter",
    "make_torch_dataloader",
    "make_transform_spec",
    "mix",
    "open_dataset",
    "plan_row_groups",
    "steps",
    "synthesize_note",
]
