"""Audio metadata to sized Parquet with Spark, and from there to PyTorch batches under a memory budget.

The names listed here, those in `petaudio.steps` and `petaudio.recipes`, and Petastorm's names in `petaudio.spark`,
`petaudio.pytorch`, `petaudio.predicates`, `petaudio.transform` and `petaudio.unischema` are the public interface.
"""

from petaudio import recipes, steps
from petaudio.api.applying import apply, feature_statistics
from petaudio.api.converting import convert
from petaudio.api.dataset import Dataset
from petaudio.api.loading import make_torch_dataloader
from petaudio.api.opening import inspect_dataset, open_dataset
from petaudio.api.planning import plan_row_groups
from petaudio.audio.synthesis import synthesize_note
from petaudio.base.version import __version__
from petaudio.conversion.planning.plan import RowGroupPlan
from petaudio.dataset.views.balancing import balance
from petaudio.dataset.views.mixture import mix
from petaudio.errors import MemoryBudgetError, NoDataAvailableError, PetaudioError, PetaudioWarning
from petaudio.integrations.dataloaders import make_dataloaders
from petaudio.integrations.petastorm.converter import SparkDatasetConverter, make_spark_converter
from petaudio.integrations.petastorm.reader import make_batch_reader
from petaudio.integrations.petastorm.unischema import make_reader
from petaudio.transforms.factory import make_transform_spec
from petaudio.transforms.spec import TransformSpec

__all__ = [
    "Dataset",
    "MemoryBudgetError",
    "NoDataAvailableError",
    "PetaudioError",
    "PetaudioWarning",
    "RowGroupPlan",
    "SparkDatasetConverter",
    "TransformSpec",
    "__version__",
    "apply",
    "balance",
    "convert",
    "feature_statistics",
    "inspect_dataset",
    "make_batch_reader",
    "make_dataloaders",
    "make_reader",
    "make_spark_converter",
    "make_torch_dataloader",
    "make_transform_spec",
    "mix",
    "open_dataset",
    "plan_row_groups",
    "recipes",
    "steps",
    "synthesize_note",
]
