"""One section of a training config, as the arguments of a loader."""

import inspect
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from petaudio.api.loading import make_torch_dataloader
from petaudio.base.checks import require_choice, suggest
from petaudio.dataset.views.balancing import balance
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.integrations import nemo_keys
from petaudio.integrations.config import TRAIN
from petaudio.loading.sampling.order import Rank
from petaudio.transforms.factory import make_transform_spec
from petaudio.transforms.recipes import RECIPES
from petaudio.transforms.spec import TransformSpec
from petaudio.transforms.steps.columns import Constant

if TYPE_CHECKING:
    from petaudio.loading.loader import Loader

_LOADER_OPTIONS = tuple(inspect.signature(make_torch_dataloader).parameters)[2:-1]
_SPEC_OPTIONS = ("keep", "removed_fields")


@dataclass(frozen=True)
class LoaderPlan:
    """The arguments of one loader. It reads no data until `make`, and can be pickled for a spawned rank."""

    source: Any
    spec: TransformSpec
    options: Mapping[str, Any]
    unhonoured: tuple[str, ...]

    @classmethod
    def of(cls, name: str, section: Mapping[str, Any], given: Mapping[str, Any]) -> "LoaderPlan":
        """Plan a section's loader. The caller's `given` options outrank the section's own, and those NeMo's keys."""
        keys, given, training = dict(section), dict(given), name == TRAIN
        source, recipe = nemo_keys.take_source(keys), keys.pop("recipe")
        if (balancing := keys.pop("balance", None)) is not None:
            ways = list(inspect.signature(balance).parameters)[1:]
            if not isinstance(balancing, Mapping) or not set(balancing) <= set(ways):
                raise OptionError(f"{name}.balance={balancing!r:.80} must have keys among {', '.join(ways)}")
            source = balance(source, **balancing)
        recipe = given.pop("recipe", recipe)
        steps = list(recipe) if isinstance(recipe, list | tuple) else [recipe]
        accepted = _recipe_options(steps)
        for option in given.keys() - {*_LOADER_OPTIONS, *accepted}:
            known = dict.fromkeys([*accepted, *_LOADER_OPTIONS])
            raise OptionError(f"{option} is an option of neither the loader nor its recipe; {suggest(option, known)}")

        options: dict[str, Any] = {"shuffle": training} | nemo_keys.take_loader_options(name, keys)
        durations = options.pop("filters", [])
        options |= {key: keys.pop(key) for key in _LOADER_OPTIONS if _is_ours(key, keys.get(key))}
        options |= {key: given.pop(key) for key in _LOADER_OPTIONS if key in given}
        if (filters := nemo_keys.both_filters(options.pop("filters", None), durations)) is not None:
            options["filters"] = filters

        settings = keys.pop("transform") | given
        if "whisper" in steps and keys.get("sample_rate") == 16000:  # It has no other rate, and so no such option.
            del keys["sample_rate"]
        if settings.get("tokenizer") is not None:
            keys.update(labels=None, tokenizer=None)
            settings.pop("labels", None)
        settings = {"training": training} | nemo_keys.take_recipe_options(keys, accepted, training) | settings
        require_choice(f"{name}.output", options.get("output", "dict"), ("dict", "tuple", "numpy", "nemo"))
        if options.get("output") == "nemo":
            options["output"] = "tuple"
            _as_nemo_takes(steps, settings)
        left = tuple(nemo_keys.unhonoured(name, keys, _LOADER_OPTIONS))
        return cls(source, make_transform_spec(steps, **settings), options, left)

    def make(self, rank: Rank | None = None) -> "Loader":
        """Make the loader, for a trainer's `rank` unless the options name a shard themselves."""
        options = dict(self.options)
        if rank and options.get("cur_shard") is None and options.get("shard_count") is None:
            options |= {"cur_shard": rank.number, "shard_count": rank.total}
        return make_torch_dataloader(self.source, self.spec, **options)


def warn_of_unhonoured(plans: Iterable[LoaderPlan], stacklevel: int) -> None:
    if keys := dict.fromkeys(key for plan in plans for key in plan.unhonoured):
        message = f"these keys only tune NeMo's own loader, and have no effect: {', '.join(keys)}; you can remove them"
        warnings.warn(message, PetaudioWarning, stacklevel=stacklevel + 1)


def _recipe_options(steps: list[Any]) -> list[str]:
    options = list(_SPEC_OPTIONS)
    for step in steps:
        if isinstance(step, str):
            require_choice("recipe", step, RECIPES)
            options += [option for option in inspect.signature(RECIPES[step]).parameters if option != "training"]
    return options


def _is_ours(key: str, value: Any) -> bool:
    """Whether a key's value is one for petaudio. NeMo also takes words for a seed that differs from run to run."""
    return value is not None and not (key == "seed" and value in ("trng", "randomized"))


def _as_nemo_takes(steps: list[Any], settings: dict[str, Any]) -> None:
    """Change the steps and settings so that a batch is NeMo's: the signal, its lengths, the targets and theirs."""
    if "classification" in steps:
        steps.append(Constant("label_lengths", 1))
        dropped = ["features", "feature_lengths"]
    elif "asr" in steps:
        if settings.get("labels") is None and settings.get("tokenizer") is None:
            raise OptionError("output='nemo' has tokens, and nothing says how to make them; give labels or a tokenizer")
        dropped = ["text"]
    else:
        raise OptionError("output='nemo' is for the recipes asr and classification; use output='tuple'")
    settings["removed_fields"] = [*dropped, *settings.get("removed_fields", ())]
