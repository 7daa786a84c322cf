"""The three loaders of a training config."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from petaudio.integrations.config import SECTIONS, Config, read_sections
from petaudio.integrations.loader_plan import LoaderPlan, warn_of_unhonoured

if TYPE_CHECKING:
    from petaudio.loading.loader import Loader


class Loaders(NamedTuple):
    train: "Loader | None"
    validation: "Loader | None"
    test: "Loader | None"


def make_dataloaders(config: Config, overrides: Sequence[str] = (), **options: Any) -> Loaders:
    """Make the loaders of `train_ds`, `validation_ds` and `test_ds`, with None for one that has no manifest.

    `config` is a YAML file, a dict or an OmegaConf config, with the sections at its top or, as in NeMo, under
    `model`. `overrides` change it, each as "key=value". `options` are the loader's or the recipe's, such as `device`
    or `text_fn`, and hold for all three. `output="nemo"` gives the four tensors that a NeMo model takes. Keys that
    are not honoured are named in one warning.
    """
    plans = plan_loaders(config, overrides, options)
    return Loaders(*(plans[name].make() if name in plans else None for name in SECTIONS))


def plan_loaders(config: Config, overrides: Sequence[str], options: Mapping[str, Any]) -> dict[str, LoaderPlan]:
    plans = {name: LoaderPlan.of(name, section, options) for name, section in read_sections(config, overrides).items()}
    warn_of_unhonoured(plans.values(), stacklevel=3)
    return plans
