"""The files in `adapter_path`, written so that a save is whole or absent.

A save is written into a hidden folder and flushed to the disk. Renaming that folder commits it. Its
files then take their places by renames, which the next run finishes if this one is killed.
"""

import fcntl
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import mlx.core as mx

from mlx_axpby.lm._errors import TrainingError, failing_as

ADAPTERS = "adapters.safetensors"
CONFIG = "adapter_config.json"
CHECKPOINT = "checkpoint.safetensors"
METRICS = "metrics.jsonl"
PLOT = "loss.png"
NUMBERED = re.compile(rf"\d{{7,}}_{re.escape(ADAPTERS)}")


def numbered(step: int) -> str:
    return f"{step:07d}_{ADAPTERS}"


def _flush_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    with suppress(OSError):  # some network file systems cannot
        os.fsync(descriptor)
    os.close(descriptor)


@contextmanager
def _written(path: Path) -> Iterator[BinaryIO]:
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _lines(records: list[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.staged, self.committed = path / ".staged", path / ".committed"
        self.metrics: list[dict[str, Any]] = []
        #: False while the files there are those of an earlier run.
        self.is_ours = False

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Meanwhile no other run can write here."""
        with failing_as(f"Cannot write to {self.path}"):
            is_new = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            lock = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:  # any other means that the file system has no locks
                if isinstance(error, BlockingIOError):
                    raise TrainingError(
                        f"Another run is writing to {self.path}. Give another --adapter-path."
                    ) from None
            with failing_as(f"Cannot write to {self.path}"):
                self._move_into_place()
                shutil.rmtree(self.staged, ignore_errors=True)
                self.staged.mkdir()  # a folder that is read-only fails now, and not after hours
            self.is_ours = not self._run_files()
            try:
                yield
            finally:
                shutil.rmtree(self.staged, ignore_errors=True)
                if is_new and not os.listdir(self.path):
                    self.path.rmdir()
        finally:
            os.close(lock)

    def take_up(self, step: int) -> None:
        """Goes on with the run that is here. What it reported after `step` will be done again."""
        self.is_ours = True
        with suppress(FileNotFoundError):
            for line in (self.path / METRICS).read_bytes().splitlines():
                with suppress(ValueError, LookupError, TypeError):  # a kill may tear the last line
                    if (record := json.loads(line))["step"] <= step:
                        self.metrics.append(record)
        self.write(METRICS, _lines(self.metrics))

    def log(self, record: dict[str, Any]) -> None:
        self.metrics.append(record)
        if self.is_ours:
            with self._saving(), (self.path / METRICS).open("ab") as file:
                file.write(_lines([record]))

    def write(self, name: str, contents: bytes) -> None:
        """A file that is no part of a save."""
        with self._saving():
            with _written(self.staged / name) as file:
                file.write(contents)
            (self.staged / name).replace(self.path / name)

    def stage(
        self, name: str, arrays: dict[str, mx.array], metadata: dict[str, str] | None = None
    ) -> None:
        """Writes a file of the next save."""
        with self._saving(), _written(self.staged / name) as file:
            mx.save_safetensors(file, arrays, metadata)

    def commit(self, config: dict[str, Any]) -> Path | None:
        """Completes the save. Returns where an earlier run's files went, if there were any."""
        with self._saving():
            text = json.dumps(config, indent=4, sort_keys=True, default=str)
            small = {CONFIG: text.encode()} | (
                {} if self.is_ours else {METRICS: _lines(self.metrics)}
            )
            for name, contents in small.items():
                with _written(self.staged / name) as file:
                    file.write(contents)
            _flush_folder(self.staged)
            earlier = None if self.is_ours else self._move_earlier_run()
            self.staged.rename(self.committed)
            self.is_ours = True
            self._move_into_place()
            self.staged.mkdir()
        return earlier

    def _saving(self) -> Any:
        return failing_as(f"Cannot save to {self.path}, whose earlier saves are unharmed")

    def _run_files(self) -> list[Path]:
        """The adapters first and their config last, so that they are never here without it."""
        names = [ADAPTERS, *filter(NUMBERED.fullmatch, os.listdir(self.path))]
        paths = (self.path / name for name in [*names, CHECKPOINT, METRICS, PLOT, CONFIG])
        return [path for path in paths if path.exists()]

    def _move_earlier_run(self) -> Path:
        places = (self.path / f"earlier-{number}" for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        place.mkdir()
        with suppress(FileNotFoundError):
            shutil.copy(self.path / CONFIG, place)
        for path in self._run_files():
            path.replace(place / path.name)
        _flush_folder(place)
        return place

    def _move_into_place(self) -> None:
        if self.committed.exists():
            for name in sorted(os.listdir(self.committed), key=lambda name: name != CONFIG):
                (self.committed / name).replace(self.path / name)
            _flush_folder(self.path)
            self.committed.rmdir()
