"""Finds the rows of each split: in JSON files, in memory, or through `datasets`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mlx_axpby.lm._data import json_rows
from mlx_axpby.lm._errors import TrainingError, failing_as
from mlx_axpby.lm._settings import Settings

#: The names that a split's file may have, in order of preference.
NAMES = {"train": ["train"], "valid": ["valid", "validation", "val"], "test": ["test"]}
SUFFIXES = (".jsonl", ".json", ".parquet")
HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


@dataclass(frozen=True)
class Source:
    name: str
    #: Each row, after where it stands. They are read when they are asked for.
    rows: Iterable[tuple[str, Any]]
    #: May rename the keys of a row, with `prompt_feature` and the like.
    options: Mapping[str, Any]


def find(settings: Settings, splits: list[str]) -> dict[str, list[Source]]:
    """Only the validation set may be missing."""
    data, source = settings.data, partial(Source, options=vars(settings))
    found: dict[str, list[Source]]
    if settings.hf_dataset:
        found, data = _configured(settings.hf_dataset, splits), "hf_dataset"
    elif isinstance(data, list | dict):
        lists = data if isinstance(data, dict) else {"train": data}
        found = {k: [source(k, _numbered(k, rows))] for k, rows in lists.items()}
        data = "data"
    elif Path(data).exists():
        found = {k: [source(str(path), _rows_of(path))] for k, path in _files(data).items()}
    else:
        missing = f"There is no file or folder {data}"
        if not HUB_NAME.fullmatch(data) or data.lower().endswith(SUFFIXES):
            raise TrainingError(f"{missing}.")
        hub = _load_dataset(f"{missing}, and it cannot be loaded from the Hub", data)
        found = {
            split: [source(f"{data} ({name})", _numbered(f"{data} ({name})", hub[name]))]
            for split, names in NAMES.items()
            for name in reversed(names)
            if name in hub
        }
    for split in splits:
        if split != "valid" and not found.get(split):
            raise TrainingError(
                f"{data} has no {split} set. A folder needs {split}.jsonl, or the same as .json "
                "or .parquet. A single file is the training set."
            )
    return {split: found.get(split, []) for split in splits}


def _files(data: str) -> dict[str, Path]:
    if not Path(data).is_dir():
        return {"train": Path(data)}
    with failing_as(f"Cannot read {data}"):
        present = {path.name.lower(): path for path in sorted(Path(data).iterdir())}
    files: dict[str, Path] = {}
    for split, names in NAMES.items():
        for name in (name + suffix for name in names for suffix in SUFFIXES):
            if name in present:
                files.setdefault(split, present[name])
    return files


def _rows_of(path: Path) -> Iterator[tuple[str, Any]]:
    if path.suffix.lower() != ".parquet":
        yield from json_rows.read(path)
    else:
        table = _load_dataset(f"Cannot read {path}", "parquet", data_files=str(path), split="train")
        yield from _numbered(str(path), table)


def _numbered(name: str, rows: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"{name}, row {number}", row) for number, row in enumerate(rows, 1))


def _configured(entries: Any, splits: list[str]) -> dict[str, list[Source]]:
    """mlx-lm's `hf_dataset`: one mapping or a list of them, whose rows are joined."""
    usual = {"train": "train[:80%]", "valid": "train[-10%:]", "test": None}
    found: dict[str, list[Source]] = {split: [] for split in splits}
    for entry in entries if isinstance(entries, list) else [entries]:
        if not (isinstance(entry, dict) and "path" in entry):
            raise TrainingError(f"Each entry of hf_dataset needs a path, got {entry!r}.")
        for split in splits:
            if part := entry.get(f"{split}_split", usual[split]):
                name = f"{entry['path']} ({part})"
                options = {"split": part, **entry.get("config", {})}
                rows = _load_dataset(f"Cannot load {name}", entry["path"], **options)
                found[split].append(Source(name, _numbered(name, rows), entry))
    return found


def _load_dataset(failure: str, path: str, **options: Any) -> Any:
    if find_spec("datasets") is None:
        raise TrainingError(f"{failure} without the package `datasets`: pip install datasets")
    with failing_as(failure):
        return import_module("datasets").load_dataset(path, **options)
