"""petaudio's loaders on a NeMo model."""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from petaudio.errors import OptionError, TransformError
from petaudio.integrations.config import MANIFEST, TEST, TRAIN, VALIDATION, Config, read_sections
from petaudio.integrations.loader_plan import LoaderPlan, warn_of_unhonoured

__all__ = ["attach"]

# Models by a class that they derive from. The first match counts, and None is for batches of another form.
_RECIPES = {
    "ASREOUModelMixin": None,
    "EncDecRNNTBPEModelWithPrompt": None,
    "EncDecHybridRNNTCTCBPEModelWithPrompt": None,
    "EncDecMultiTalkerRNNTBPEModel": None,
    "EncDecFrameClassificationModel": None,
    "EncDecCTCModel": "asr",
    "EncDecRNNTModel": "asr",
    "EncDecClassificationModel": "classification",
    "EncDecSpeakerLabelModel": "classification",
}
_PARSER_KEYS = ("labels", "parser", "unk_index", "blank_index", "normalize_transcripts")


def attach(
    model: Any,
    config: Config | None = None,
    overrides: Sequence[str] = (),
    *,
    text_fn: Callable[[str], str] | None = None,
    **options: Any,
) -> None:
    """Replace a NeMo model's loaders with petaudio's, so that `trainer.fit(model)` and `trainer.test(model)` use them.

    Tokens come from the model's own tokenizer, or from NeMo's own parser for its `labels`, so `normalize_transcripts`,
    `parser`, `unk_index`, `blank_index` and `use_start_end_token` all hold. Each of a list of validation or test
    manifests gets its own loader, and its metrics get NeMo's prefix. `ExactResume` is added to the model's callbacks.

    NeMo reads the manifests when it builds a model. To spare that, or to name a converted dataset, set
    `defer_setup: true` in the section. NeMo works out a schedule's length from `batch_size`, so with
    `max_batch_seconds` or `batch_duration`, set `optim.sched.max_steps`.

    Args:
        model: A NeMo CTC, transducer, classification or speaker model. Other models are refused, as are those with a
            tokenizer for each language.
        config: The config with the loaders' sections, as for `petaudio.make_dataloaders`. The model keeps its own
            loader for a section that has no manifest. A pretrained model's config names its makers' manifests, so give
            a config or override all three. Default: `model.cfg`.
        overrides: Changes to the config, each as "key=value". Default: none.
        text_fn: A function that rewrites each transcript before the model's tokenizer sees it. Default: None.
        **options: Options of the loader or of the recipe, such as `memory_budget`. They hold for all the loaders, and
            win over the config.

    Examples:
        >>> from petaudio.integrations.nemo import attach
        >>> config = {"train_ds": {"manifest_filepath": "speech/manifest.json", "batch_size": 8}}
        >>> attach(model, config, text_fn=str.lower, memory_budget="1GiB")  # doctest: +SKIP
        >>> trainer.fit(model)  # doctest: +SKIP
    """
    recipe = _recipe_of(model)
    options = {"recipe": recipe, "output": "nemo"} | ({"text_fn": text_fn} if text_fn else {}) | options
    sections = read_sections(model.cfg if config is None else config, overrides)
    if not sections:
        raise OptionError(f"no section of the config has a {MANIFEST}; set one in overrides, or give a config")
    plans: dict[str, list[LoaderPlan]] = {}
    for name, section in sections.items():
        section["sample_rate"] = section["sample_rate"] or model.cfg.get("sample_rate")
        own = _take_text_options(model, section) if recipe == "asr" else _take_classes(model, section)
        plans[name] = [LoaderPlan.of(name, part, own | options) for part in _parts(name, section)]
    warn_of_unhonoured([plan for each in plans.values() for plan in each], stacklevel=2)
    loaders = {name: [plan.make() for plan in each] for name, each in plans.items()}
    if TRAIN in loaders:
        (model._train_dl,) = loaders[TRAIN]
        _add_resume(model)
    for name, stem, short in ((VALIDATION, "validation", "val"), (TEST, "test", "test")):
        if made := loaders.get(name):
            setattr(model, f"_{stem}_dl", made if len(made) > 1 else made[0])
            setattr(model, f"_{stem}_names", _metric_prefixes(sections[name], short, len(made)))
            setattr(model, f"_{stem}_step_outputs", None)
            setattr(model, f"_{short}_dl_idx", sections[name].get(f"{short}_dl_idx") or 0)


def _recipe_of(model: Any) -> str:
    bases = {kind.__name__ for kind in type(model).__mro__}
    if recipe := next((recipe for name, recipe in _RECIPES.items() if name in bases), None):
        return recipe
    raise OptionError(
        f"{type(model).__name__} is not one of NeMo's plain CTC, transducer or classification models, whose batches "
        "are known; make loaders with petaudio.make_dataloaders and a collate_fn that builds this model's batch, "
        "and pass them to trainer.fit"
    )


def _take_text_options(model: Any, section: dict[str, Any]) -> dict[str, Any]:
    """Turn a section's text keys into options that make tokens as NeMo's own datasets do."""
    labels, parser, unknown, blank, normalize = (section.pop(key, None) for key in _PARSER_KEYS)
    marked = section.pop("use_start_end_token", True)
    if (tokenizer := getattr(model, "tokenizer", None)) is None:
        from nemo.collections.common.parts.preprocessing.parsers import make_parser

        ids = {key: value for key, value in (("unk_id", unknown), ("blank_id", blank)) if value is not None}
        labels = list(labels or model.cfg.labels)
        parse = make_parser(labels, parser or "en", do_normalize=bool(normalize), **ids)
        return {"tokenizer": functools.partial(_parsed, parse)}
    if hasattr(tokenizer, "tokenizers_dict"):
        raise OptionError(
            "the model has a tokenizer for each language, and attach takes a single one; make loaders with "
            "petaudio.make_dataloaders and a collate_fn that tokenizes each row's text in its language, and pass "
            "them to trainer.fit"
        )
    first, last, pad = (max(0, getattr(tokenizer, key, 0) or 0) for key in ("bos_id", "eos_id", "pad_id"))
    marks = ([first] if marked and first else [], [last] if marked and last else [])
    return {"tokenizer": functools.partial(_tokens_between, tokenizer, *marks), "pad_id": pad}


def _parsed(parse: Callable[[str], list[int] | None], text: str) -> list[int]:
    if (tokens := parse(text)) is None:
        raise TransformError(
            f"NeMo's parser cannot normalise {text!r:.60}; install the package inflect, which it needs for numbers, "
            "rewrite the text with text_fn, or set on_error='skip' to leave such rows out as NeMo does"
        )
    return tokens


def _tokens_between(tokenizer: Any, before: list[int], after: list[int], text: str) -> list[int]:
    return [*before, *tokenizer.text_to_ids(text), *after] if text else [*before, *after]


def _take_classes(model: Any, section: dict[str, Any]) -> dict[str, Any]:
    """Take the labels from the section or the model. A speaker model may have found them in the training manifest."""
    labels = section.pop("labels") or getattr(model, "labels", None) or model.cfg.get("labels")
    return {"labels": list(labels)} if labels else {}


def _parts(name: str, section: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Split a section into one for each loader. NeMo evaluates each manifest of a list on its own."""
    if name == TRAIN:
        return [dict(section)]
    manifests = section[MANIFEST] if isinstance(section[MANIFEST], list) else [section[MANIFEST]]
    keys = {key: value for key, value in section.items() if key not in ("name", "val_dl_idx", "test_dl_idx")}
    return [keys | {MANIFEST: manifest} for manifest in manifests]


def _metric_prefixes(section: Mapping[str, Any], short: str, count: int) -> list[str]:
    """Name each loader's metrics: by NeMo's own prefixes, where they tell the loaders apart."""
    from nemo.utils.model_utils import parse_dataset_as_name

    names = section.get("name") or section[MANIFEST]
    try:
        prefixes = [parse_dataset_as_name(name) for name in (names if isinstance(names, list) else [names])]
    except (TypeError, ValueError):
        prefixes = []
    return prefixes if len(set(prefixes)) == len(prefixes) == count else [f"{short}_{at}_" for at in range(count)]


def _add_resume(model: Any) -> None:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    package = "pytorch_lightning" if "pytorch_lightning" in packages else "lightning"
    resume = importlib.import_module(f"petaudio.integrations.{package}").ExactResume
    model.configure_callbacks = functools.partial(_callbacks, model, resume)


def _callbacks(model: Any, resume: type) -> list[Any]:
    own = type(model).configure_callbacks(model) or []
    return [*(own if isinstance(own, Sequence) else [own]), resume()]
