"""checkpoint.safetensors: all that `--resume` needs. docs/lora.md has the format."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.utils import tree_map_with_path

from mlx_axpby.lm._errors import TrainingError, failing_as
from mlx_axpby.lm._model import named_arrays
from mlx_axpby.lm._settings import Settings

VERSION = 1
#: The settings that decide what is learned. The data and the model are known by their digests.
DECISIVE = (
    "batch_size",
    "beta",
    "clip_grad_norm",
    "fine_tune_type",
    "grad_accumulation_steps",
    "learning_rate",
    "lora_parameters",
    "lr_schedule",
    "max_seq_length",
    "num_layers",
    "objective",
    "optimizer",
    "seed",
    "skip",
    "train_on",
)


@dataclass
class Progress:
    """Totals since the run began."""

    #: Batches that have been trained.
    step: int = 0
    seconds: float = 0.0
    tokens: int = 0
    counted: int = 0
    positions: int = 0
    #: The updates that were skipped since the last that was made.
    skipped_in_a_row: int = 0
    #: Since the last report: the sums of `Totals`, and its `terms` and `counted`.
    unreported: dict[str, float] = field(default_factory=dict)
    #: The last step that was validated, and the one with the lowest loss.
    validated_step: int | None = None
    best_step: int | None = None
    best_loss: float | None = None
    #: How steps are made to fit in memory: see `Planner.stored`.
    plan: dict[str, Any] | None = None

    def is_best(self, loss: float) -> bool:
        return math.isfinite(loss) and (self.best_loss is None or loss < self.best_loss)


@dataclass(frozen=True)
class Identity:
    """What makes two runs the same run."""

    settings: dict[str, Any]
    #: When it began, in ISO format. A chat template gets this for the date.
    began: str
    data: str
    model: str


def decisive_settings(settings: Settings) -> Any:
    chosen = {name: getattr(settings, name) for name in DECISIVE}
    chosen["optimizer_config"] = settings.optimizer_config.get(settings.optimizer) or {}
    return json.loads(json.dumps(chosen, default=str))


def _state(model: Module, optimizer: Any) -> dict[str, Any]:
    """Without the last gradient's norm, which nothing reads, and which is NaN after a skip."""
    kept = {key: item for key, item in optimizer.state.items() if key != "grad_norm"}
    return {"model": model.trainable_parameters(), "optimizer": kept}


def contents(
    model: Module, optimizer: Any, identity: Identity, progress: Progress
) -> tuple[dict[str, mx.array], dict[str, str]]:
    """The arrays and the metadata."""
    metadata = {"identity": asdict(identity), "progress": asdict(progress), "version": VERSION}
    return named_arrays(_state(model, optimizer)), {k: json.dumps(v) for k, v in metadata.items()}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    identity: Identity
    progress: Progress
    #: Lazy. `restore` takes them away.
    arrays: dict[str, mx.array]

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        with failing_as(f"{path} is damaged, or is no checkpoint"):
            loaded: Any = mx.load(str(path), return_metadata=True)
            arrays, metadata = loaded
            if (version := json.loads(metadata["version"])) != VERSION:
                raise TrainingError(
                    f"{path} has format {version}, and this release reads format {VERSION}. "
                    "Upgrade mlx-axpby."
                )
            identity, progress = (json.loads(metadata[key]) for key in ("identity", "progress"))
            return cls(path, Identity(**identity), Progress(**progress), arrays)

    def refuse(self, difference: str) -> TrainingError:
        return TrainingError(
            f"Cannot resume from {self.path}: {difference}. To start a new run from its adapters, "
            "give --resume-adapter-file in place of --resume."
        )

    def check_settings(self, settings: Settings) -> None:
        now = decisive_settings(settings)
        changed = [
            f"{name} was {before!r} and is now {now[name]!r}"
            for name, before in self.identity.settings.items()
            if now[name] != before
        ]
        if changed:
            raise self.refuse("; ".join(changed))

    def restore(self, model: Module, optimizer: Any) -> None:
        with failing_as(f"{self.path} is damaged"):
            saved = tree_map_with_path(lambda k, _: self.arrays[k], _state(model, optimizer))
            mx.eval(saved)
        self.arrays.clear()
        model.update(saved["model"])
        optimizer.state.update(saved["optimizer"])
