"""A command's settings: a YAML file, then `key=value` overrides, then flags."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from petaudio.base.checks import suggest
from petaudio.errors import OptionError
from petaudio.storage import urls
from petaudio.storage.files import Storage

_OVERRIDE = re.compile(r"[A-Za-z_][\w.]*=")
# Taken as typed: read as YAML, a path would lose all that follows " #".
_TEXT_KEYS = (
    *("source", "output", "dataset", "table", "where", "html"),
    *("audio_root", "transform.audio_root", "path_pattern"),
)


def is_override(argument: str) -> bool:
    return bool(_OVERRIDE.match(argument))


def load_settings(
    config: str | None, overrides: Sequence[str], flags: Mapping[str, Any], known: Collection[str]
) -> dict[str, Any]:
    """Merge the file, the overrides and the flags. `${...}` sees all three; a key still `???` is left out."""
    try:
        settings = _read(config) if config else OmegaConf.create()
        for override in overrides:
            key, _, value = override.partition("=")
            if key.split(".")[0] not in {*known, *settings.keys()}:
                raise OptionError(
                    f"{override!r} sets no known key; write a recipe's option as transform.{key}=..., and start a "
                    f"path with ./; otherwise {suggest(key, known)}"
                )
            if key in _TEXT_KEYS and value != "null":
                OmegaConf.update(settings, key, _literal(value))
            else:
                settings.merge_with_dotlist([override])
        for key, value in flags.items():
            OmegaConf.update(settings, key, _literal(value), merge=False)
        values: Any = OmegaConf.to_container(settings, resolve=True)
    except (OmegaConfBaseException, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise OptionError(
            f"the settings{f' in {config}' if config else ''} cannot be read ({cause}); correct them"
        ) from error
    text = OmegaConf.to_yaml(settings)
    for key in values:
        if key not in known and f"${{{key}" not in text:  # Any key may serve as a variable for the others.
            raise OptionError(f"{config} has the key {key!r}, which is not known; {suggest(key, known)}")
    return {key: value for key, value in values.items() if key in known and value != "???"}


def _read(config: str) -> DictConfig:
    document = yaml.safe_load(Storage().read(urls.normalize(config)))
    if not isinstance(document, dict | None):
        raise OptionError(f"{config} must hold keys and values, a line for each, such as `recipe: asr`")
    # YAML reads the key `on` as True.
    return OmegaConf.create({"on" if key is True else key: value for key, value in (document or {}).items()})


def _literal(value: Any) -> Any:
    """Escape what OmegaConf would take for an interpolation."""
    if isinstance(value, list):
        return [_literal(item) for item in value]
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    return re.sub(r"(\\*)\$\{", lambda match: match[1] * 2 + "\\${", value) if isinstance(value, str) else value
