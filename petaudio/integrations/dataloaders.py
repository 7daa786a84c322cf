"""The three loaders of a training config."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from petaudio.integrations.config import SECTIONS, Config, read_sections
from petaudio.integrations.loader_plan import LoaderPlan, warn_of_unhonoured

if TYPE_CHECKING:
    from petaudio.loading.loader import Loader


class Loaders(NamedTuple):
    """The loaders of a config's three sections. One that has no manifest is None."""

    train: "Loader | None"
    validation: "Loader | None"
    test: "Loader | None"


def make_dataloaders(config: Config, overrides: Sequence[str] = (), **options: Any) -> Loaders:
    """Make the training, validation and test loaders from one config, which may be a NeMo model's.

    The config has up to three sections, `train_ds`, `validation_ds` and `test_ds`, at its top or under `model`. A
    section takes these keys:

    - `manifest_filepath`: a dataset, or any source that `petaudio.convert` takes. With null, there is no loader.
    - `recipe`: a recipe's name, or from Python a list of steps that may hold one. The default is "asr". It is
      "classification" if `labels` is a list in which no label is a single character, or if the config has one of
      NeMo's classifying decoders.
    - `transform`: the recipe's options, with `keep` and `removed_fields`. `training` is on in `train_ds` only.
    - `balance`: the options of `petaudio.balance`.
    - Any option of `petaudio.make_torch_dataloader`. `shuffle` is on by default in `train_ds` only. `output` may also
      be "nemo", for the four tensors that a NeMo model takes: the audio, its lengths, the targets and theirs.
    - NeMo's keys, such as `sample_rate`, `labels`, `min_duration`, `max_duration`, `num_workers`, `batch_duration`,
      `tarred_audio_filepaths` and `augmentor`.

    `recipe`, `transform`, `sample_rate` and `labels` may also stand beside the sections, and then hold for all three.
    Nothing else outside the sections is taken as an option. Keys that only tune NeMo's own loader, such as
    `pin_memory`, are named in one warning. Any other key that is not honoured is refused, unless it is null or false.

    Args:
        config: The path of a YAML file, a dict or an OmegaConf config. A value may refer to another as `${key}`.
        overrides: Changes to the config, each as "key=value", such as "train_ds.batch_size=16". Default: none.
        **options: Options of the loader or of the recipe, such as `device`, `tokenizer` or `text_fn`. They hold for all
            three loaders, and win over the config.

    Returns:
        The named tuple `(train, validation, test)` of loaders, with None for a section that is absent or has no
        manifest.

    Examples:
        >>> config = {
        ...     "recipe": "asr",
        ...     "train_ds": {"manifest_filepath": "speech/manifest.json", "batch_size": 8, "max_duration": 1.75},
        ...     "validation_ds": {"manifest_filepath": dataset.url, "batch_size": "${train_ds.batch_size}"},
        ... }
        >>> train, validation, test = petaudio.make_dataloaders(config, ["train_ds.batch_size=4"])
        >>> len(train), len(validation), test
        (2, 4, None)
    """
    plans = plan_loaders(config, overrides, options)
    return Loaders(*(plans[name].make() if name in plans else None for name in SECTIONS))


def plan_loaders(config: Config, overrides: Sequence[str], options: Mapping[str, Any]) -> dict[str, LoaderPlan]:
    plans = {name: LoaderPlan.of(name, section, options) for name, section in read_sections(config, overrides).items()}
    warn_of_unhonoured(plans.values(), stacklevel=3)
    return plans
