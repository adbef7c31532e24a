"""The settings of a run: mlx-lm's and ours, from flags, a YAML file and the defaults."""

import copy
import difflib
import math
import os
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

import yaml
from mlx_lm.lora import CONFIG_DEFAULTS, yaml_loader
from mlx_lm.utils import _parse_size

from mlx_axpby._patch import KINDS
from mlx_axpby.lm._errors import TrainingError, failing_as

#: Every change to mlx-lm's arithmetic has a name here, by which `skip` turns it off.
CHANGES = (*KINDS, "loss", "optimizer")
TRAIN_ON = ("all", "assistant", "last")
OBJECTIVES = ("sft", "dpo")
OURS: dict[str, Any] = {
    "objective": "sft",
    "beta": 0.1,
    "skip": [],
    "unmeasured": False,
    "clip_grad_norm": None,
    "skip_nonfinite": True,
    "train_on": "all",
    "epochs": None,
    "resume": False,
    "dry_run": False,
    "max_memory": None,
}
#: mlx-lm reads these too, but has no defaults for them.
DATA_KEYS = ("hf_dataset", "prompt_feature", "completion_feature", "text_feature", "chat_feature")
DEFAULTS: dict[str, Any] = {**CONFIG_DEFAULTS, **dict.fromkeys(DATA_KEYS), **OURS}

Rule = tuple[Callable[[Any], object], str]


class Settings(SimpleNamespace):
    """An attribute for each key of `DEFAULTS`, and `unknown` for the YAML file's other keys."""

    def for_mlx_lm(self) -> dict[str, Any]:
        """What its command would write to adapter_config.json."""
        theirs = {k: getattr(self, k) for k in DEFAULTS if k not in OURS}
        given = {k: v for k, v in theirs.items() if v is not None or k in CONFIG_DEFAULTS}
        in_memory = [k for k in ("model", "data") if not isinstance(given[k], str)]
        return {**self.unknown, **given, **dict.fromkeys(in_memory)}


def _whole(least: int, *others: int) -> Rule:
    def holds(value: Any) -> bool:
        is_whole = isinstance(value, Integral) and not isinstance(value, bool)
        return is_whole and (least <= value < 2**63 or value in others)

    return holds, " or ".join([f"a whole number of at least {least}", *map(str, others)])


def _number(holds: Callable[[Any], bool], words: str) -> Rule:
    return lambda v: isinstance(v, Real) and math.isfinite(v) and holds(v), f"a number {words}"


def _one_of(*choices: str) -> Rule:
    return lambda value: value in choices, f"one of {', '.join(choices)}"


def _of_type(cls: Any, words: str) -> Rule:
    return lambda value: isinstance(value, cls), words


NOT_NEGATIVE = _number(lambda value: value >= 0, "of at least 0")
COUNTS = ["batch_size", "steps_per_report", "steps_per_eval", "save_every"]
RULES: dict[str, Rule] = {
    **{k: _of_type(bool, "true or false") for k, v in DEFAULTS.items() if isinstance(v, bool)},
    **dict.fromkeys([*COUNTS, "grad_accumulation_steps"], _whole(1)),
    **dict.fromkeys(["iters", "seed"], _whole(0)),
    **dict.fromkeys(["learning_rate", "clip_grad_norm", "clear_cache_threshold"], NOT_NEGATIVE),
    **dict.fromkeys(["optimizer_config", "lr_schedule"], _of_type(dict, "a mapping")),
    **dict.fromkeys(["adapter_path", "resume_adapter_file"], _of_type(str, "a path")),
    "model": _of_type(str | tuple, "a path or the name of a model on the Hub"),
    "data": _of_type(str | list | dict, "a path or the name of a dataset on the Hub"),
    "lora_parameters": _of_type(dict, "a mapping"),
    "val_batches": _whole(0, -1),
    "test_batches": _whole(1, -1),
    "num_layers": _whole(0, -1),
    "max_seq_length": _whole(2),
    **dict.fromkeys(["epochs", "max_memory", "beta"], _number(lambda value: value > 0, "above 0")),
    "fine_tune_type": _one_of("lora", "dora", "full"),
    "optimizer": _one_of("adam", "adamw", "muon", "sgd", "adafactor"),
    "objective": _one_of(*OBJECTIVES),
    "train_on": _one_of(*TRAIN_ON),
    "skip": (
        lambda names: isinstance(names, list) and all(name in CHANGES for name in names),
        f"a list of names among {', '.join(CHANGES)}",
    ),
}
LORA_RULES: dict[str, Rule] = {
    "rank": _whole(1),
    "scale": _number(lambda value: True, "(PEFT's alpha, divided by the rank)"),
    "dropout": _number(lambda value: 0 <= value < 1, "of at least 0, and below 1"),
    "keys": (
        lambda keys: keys is None or (isinstance(keys, list) and keys),
        "a list of the names of layers",
    ),
}


def from_keywords(keywords: dict[str, Any]) -> Settings:
    for name in keywords.keys() - DEFAULTS.keys():
        raise TypeError(f"[lm.train] There is no setting {with_hint(name, DEFAULTS)}.")
    given = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in keywords.items()}
    return from_flags({"train": True, **given})


def from_flags(flags: dict[str, Any]) -> Settings:
    """A flag of None is left to the YAML file, and then to the defaults."""
    from_file = _read_yaml(flags["config"]) if flags.get("config") else {}
    values = copy.deepcopy(DEFAULTS)
    for source in (from_file, flags):
        values |= _as_one_choice({k: v for k, v in source.items() if v is not None})
    unknown = {str(k): values.pop(k) for k in list(values) if k not in DEFAULTS}

    if isinstance(values["skip"], str):
        values["skip"] = [values["skip"]]
    if isinstance(values["optimizer"], str):
        values["optimizer"] = values["optimizer"].lower()
    if isinstance(values["clear_cache_threshold"], str):
        with failing_as("clear_cache_threshold is not a size such as 2GB"):
            values["clear_cache_threshold"] = _parse_size(values["clear_cache_threshold"])
    _check(values, {k: rule for k, rule in RULES.items() if values[k] is not None})
    values["skip"] = sorted(set(values["skip"]))
    if (values["objective"], values["train_on"]) == ("dpo", "all"):
        values["train_on"] = "assistant"
    if values["fine_tune_type"] == "full":
        values["lora_parameters"] = None
    else:
        values["lora_parameters"] = {"dropout": 0.0, **values["lora_parameters"]}
        _check(values["lora_parameters"], LORA_RULES, "lora_parameters.")
    if not (values["train"] or values["test"] or values["dry_run"]):
        raise TrainingError("Give at least one of --train and --test.")
    return Settings(**values, unknown=unknown)


def with_hint(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), 1)
    return f"{name!r} (did you mean {close[0]!r}?)" if close else repr(name)


def _read_yaml(path: str) -> dict[str, Any]:
    with failing_as(f"Cannot read {path}"), open(path, "rb") as file:
        found = yaml.load(file, yaml_loader) or {}
    if not isinstance(found, dict):
        raise TrainingError(f"{path} must have lines of the form `key: value`.")
    return found


def _as_one_choice(given: dict[str, Any]) -> dict[str, Any]:
    """Two pairs of settings each make one choice, so either overrides both of a weaker source."""
    if {"iters", "epochs"} <= given.keys():
        raise TrainingError("Give iters or epochs, not both.")
    if "iters" in given:
        given["epochs"] = None
    if given.get("mask_prompt") and given.setdefault("train_on", "last") != "last":
        raise TrainingError(f"mask_prompt means train_on last, but that is {given['train_on']!r}.")
    if given.keys() & {"mask_prompt", "train_on"}:
        given.setdefault("mask_prompt", given.setdefault("train_on", "all") == "last")
    return given


def _check(values: dict[str, Any], rules: dict[str, Rule], prefix: str = "") -> None:
    for name, (holds, words) in rules.items():
        if not holds(values.get(name)):
            found = f"got {values[name]!r}" if name in values else "but it is missing"
            raise TrainingError(f"{prefix}{name} must be {words}, {found}.")
