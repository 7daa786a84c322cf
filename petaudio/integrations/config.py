"""Reading the `train_ds`, `validation_ds` and `test_ds` sections of a training config."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml
from omegaconf import AnyNode, DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from petaudio.base.checks import require_names
from petaudio.errors import OptionError
from petaudio.storage import urls
from petaudio.storage.files import Storage

SECTIONS = TRAIN, VALIDATION, TEST = ("train_ds", "validation_ds", "test_ds")
MANIFEST = "manifest_filepath"
# Other keys beside the sections, such as `num_epochs` or `device`, are likely to be the trainer's.
_SHARED_KEYS = ("recipe", "sample_rate", "labels")
_CLASSIFIERS = ("Classification", "SpeakerDecoder")
_ANY_OBJECT = {"allow_objects": True}

Config = urls.PathLike | Mapping[str, Any]


def read_sections(config: Config, overrides: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """Read the sections that have a manifest, resolved, each with the keys that they share.

    Nothing else is resolved, so the rest may hold `???` and Hydra's resolvers.
    """
    try:
        parent = _parent(_overridden(_load(config), overrides))
        found = {name: _section(parent, name) for name in SECTIONS}
    except MissingMandatoryValue as error:
        raise OptionError(
            f"the config leaves {error.full_key} as ???; set it, as with overrides=['{error.full_key}=...']"
        ) from None
    except (OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        raise OptionError(f"the config cannot be read ({' '.join(str(error).split())}); correct it") from error
    return {name: section for name, section in found.items() if section}


def _load(config: Config) -> DictConfig:
    if isinstance(config, DictConfig):
        return config
    if isinstance(config, Mapping):
        return OmegaConf.create(_wrap_dataclasses(config), flags=_ANY_OBJECT)
    if isinstance(config, str | os.PathLike):
        text = bytes(Storage().read(urls.normalize(config))).decode("utf-8-sig")
        if isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode):
            return DictConfig(OmegaConf.create(text))
    raise OptionError(f"config={config!r:.80} must be a dict, or a YAML file of keys and values")


def _wrap_dataclasses(value: Any) -> Any:
    """Wrap the dataclasses in a value, such as steps and mixes, which OmegaConf would otherwise take apart."""
    if isinstance(value, Mapping) and not isinstance(value, DictConfig):
        return {key: _wrap_dataclasses(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_wrap_dataclasses, value))
    return AnyNode(value, flags=_ANY_OBJECT) if dataclasses.is_dataclass(value) else value


def _overridden(config: DictConfig, overrides: Sequence[str]) -> DictConfig:
    if not (overrides := require_names("overrides", overrides)):
        return config
    config = config.copy()
    OmegaConf.set_readonly(config, False)
    OmegaConf.set_struct(config, False)
    # A key at the top counts if the config has it or refers to it, or if it is one that the loaders read.
    known = {*config.keys(), *SECTIONS, *_SHARED_KEYS, "transform", "model"}
    known |= set(re.findall(r"\$\{\.*(\w+)", f"{OmegaConf.to_container(config)}{overrides}"))
    for override in overrides:
        key, equals, _ = override.partition("=")
        if not equals:
            raise OptionError(f"overrides has {override!r}; write each as key=value")
        if (top := re.split(r"[.\[]", key)[0]) not in known:
            raise OptionError(
                f"the override {override!r} has no effect, since the config has no key {top!r}; "
                f"name a section's key in full, as in '{TRAIN}.batch_size=16'"
            )
        if top in SECTIONS and _parent(config) is not config:
            override = f"model.{override}"
        config.merge_with_dotlist([override])
    return config


def _parent(config: DictConfig) -> DictConfig:
    """Find the node that holds the sections: the top, or `model` as in a NeMo config."""
    for name in (None, "model"):
        parent = config if name is None else config.get(name)
        if isinstance(parent, DictConfig) and not set(parent.keys()).isdisjoint(SECTIONS):
            return parent
    raise OptionError(f"the config has none of {', '.join(SECTIONS)}; put them at its top or under model")


def _section(parent: DictConfig, name: str) -> dict[str, Any] | None:
    if (node := parent.get(name)) is None:
        return None
    if not isinstance(node, DictConfig) or MANIFEST not in set(node.keys()):
        raise OptionError(f"{name} has no {MANIFEST}; give it a manifest or a dataset, or null for no loader")
    if node[MANIFEST] is None:
        return None
    section = _plain(node)
    for key in _SHARED_KEYS:
        if section.get(key) is None:
            section[key] = _plain(parent.get(key))
    transforms = [_plain(parent.get("transform")) or {}, section.get("transform") or {}]
    if not all(isinstance(transform, dict) for transform in transforms):
        raise OptionError(f"the transform of {name} must hold the recipe's options as keys and values")
    section["transform"] = transforms[0] | transforms[1]
    if section["recipe"] is None:
        section["recipe"] = _nemo_recipe(parent, section["labels"])
    if "tokenizer" in set(parent.keys()):
        section.setdefault("tokenizer", not OmegaConf.is_missing(parent, "tokenizer") and bool(parent.tokenizer))
    return section


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value


def _nemo_recipe(parent: DictConfig, labels: Any) -> str:
    decoder = str(OmegaConf.select(parent, "decoder._target_"))
    characters = not isinstance(labels, list) or any(isinstance(label, str) and len(label) == 1 for label in labels)
    return "asr" if characters and not any(name in decoder for name in _CLASSIFIERS) else "classification"
