"""The training loop."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import mlx.core as mx

from mlx_axpby.lm import _checkpoint, _folder
from mlx_axpby.lm._checkpoint import Identity, Progress
from mlx_axpby.lm._data.dataset import Dataset
from mlx_axpby.lm._display import Display, duration, plot
from mlx_axpby.lm._errors import Interrupted, TrainingError
from mlx_axpby.lm._folder import Folder
from mlx_axpby.lm._memory import in_gb
from mlx_axpby.lm._model import named_arrays
from mlx_axpby.lm._ranks import Ranks
from mlx_axpby.lm._settings import Settings
from mlx_axpby.lm._step import Stepper, Totals

MOST_SKIPS_IN_A_ROW = 10
#: Rows for each rank, between two looks at the signals.
EVALUATED_TOGETHER = 32


def rows_wanted(settings: Settings, data: Dataset) -> int:
    """By the whole run. The last batch of an epoch may be smaller than the others."""
    by_epochs = settings.epochs and max(round(settings.epochs * len(data)), 1)
    return int(by_epochs or settings.iters * settings.batch_size)


def held_out(data: Dataset, batches: int, settings: Settings, ranks: Ranks) -> list[list[int]]:
    """The rows of so many batches, or for -1 of all, in the groups that `evaluate` takes."""
    return data.sample(batches * settings.batch_size, EVALUATED_TOGETHER * ranks.size)


def evaluate(
    stepper: Stepper, data: Dataset, batches: list[list[int]], display: Display, name: str
) -> dict[str, float] | None:
    """The mean loss and any other means, or None if a signal has come."""
    sums: dict[str, float] = {}
    with display.bar(name, len(batches)) as advance:
        for rows in batches:
            if stepper.ranks.stop_signal():
                return None
            sums = _added(sums, stepper.evaluate(data, rows))
            advance()
    return _means(sums)


def _added(sums: dict[str, float], totals: Totals) -> dict[str, float]:
    more = totals.sums | {"terms": totals.terms, "counted": totals.counted}
    return {name: sums.get(name, 0) + number for name, number in more.items()}


def _means(sums: dict[str, float]) -> dict[str, float]:
    terms = sums.get("terms") or math.nan
    others = {k: n / terms for k, n in sums.items() if k not in ("terms", "counted")}
    return {"loss": math.nan} | others


def _for_json(means: dict[str, float], prefix: str = "") -> dict[str, float | None]:
    return {prefix + name: n if math.isfinite(n) else None for name, n in means.items()}


@dataclass
class Training:
    """A step is one batch, and an update follows every `grad_accumulation_steps` of them."""

    settings: Settings
    data: Dataset
    validation: Dataset
    stepper: Stepper
    identity: Identity
    progress: Progress
    display: Display
    #: None on the ranks that write nothing.
    folder: Folder | None
    callbacks: Sequence[Any]
    metrics: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ranks, self.optimizer = self.stepper.ranks, self.stepper.optimizer
        self.rows = rows_wanted(self.settings, self.data)
        self.steps = -(-self.rows // self.settings.batch_size)
        self.validation_batches = held_out(
            self.validation, self.settings.val_batches, self.settings, self.ranks
        )
        #: The progress at the last whole update. A checkpoint never holds a part of one.
        self.resumable = replace(self.progress)
        self.saved_step = self.progress.step
        #: A batch whose loss was finite.
        self.sound_rows: list[int] = []
        self.began = time.perf_counter() - self.progress.seconds
        self.unreported_steps, self.unreported_seconds = 0, 0.0

    def run(self) -> None:
        self.display.heading()
        bar = self.display.bar("train", self.steps, self.progress.step)
        with self.ranks.deferring_signals(), bar as advance:
            try:
                self.loop(advance)
            except RuntimeError:
                if not self.ranks.signal:  # Ctrl-C also ends the compiler that MLX runs for a CPU
                    raise
            if number := self.ranks.stop_signal():
                raise Interrupted(number, self.saved_step)
        self.summarize()

    def loop(self, advance: Callable[[], None]) -> None:
        settings, progress = self.settings, self.progress
        is_best = self.validate_if_due()
        self.resumable = replace(progress)
        if (is_best and progress.step > 0) or progress.step == self.steps == 0:
            self.save(is_kept=progress.step > 0)

        while progress.step < self.steps:
            if self.ranks.stop_signal():
                if self.resumable.step > self.saved_step:
                    self.save(is_kept=False)
                return
            is_whole = self.take_step()
            advance()
            is_last = progress.step == self.steps
            if is_last or progress.step % settings.steps_per_report == 0:
                self.report()
            is_best = self.validate_if_due()
            if is_whole:
                self.resumable = replace(progress)
            is_kept = is_best or progress.step % settings.save_every == 0
            if is_kept or is_last:
                self.save(is_kept)

    def take_step(self) -> bool:
        """Returns whether it ended an update that a longer run would make too."""
        settings, progress, began = self.settings, self.progress, time.perf_counter()
        step, size = progress.step + 1, settings.batch_size
        rows = self.data.in_order(settings.seed, progress.step * size, min(step * size, self.rows))
        is_whole: bool = step % settings.grad_accumulation_steps == 0 and len(rows) == size
        updates = is_whole or step == self.steps
        if updates and not is_whole:
            self.stage_checkpoint()  # so that this run can still grow into that longer one

        skipped = self.optimizer.skipped.item()
        totals = self.stepper.train(self.data, rows, (settings.seed, step), updates)
        if 0 < settings.clear_cache_threshold < mx.get_cache_memory():
            mx.clear_cache()

        progress.step, progress.seconds = step, time.perf_counter() - self.began
        progress.tokens += round(totals.tokens)
        progress.counted += round(totals.counted)
        progress.positions += round(totals.positions)
        if math.isfinite(totals.sums["loss"]):
            progress.unreported = _added(progress.unreported, totals)
            self.sound_rows = rows
        self.unreported_steps += 1
        self.unreported_seconds += time.perf_counter() - began
        if updates:
            self.count_skip(self.optimizer.skipped.item() > skipped)
        return is_whole

    def count_skip(self, is_skipped: bool) -> None:
        progress = self.progress
        progress.skipped_in_a_row = progress.skipped_in_a_row + 1 if is_skipped else 0
        if is_skipped and not self.settings.skip_nonfinite:
            raise self.diverged("its gradients are not finite")
        if is_skipped:
            self.display.say(f"  {progress.step:>4}    skipped: the gradients are not finite")
        if progress.skipped_in_a_row >= MOST_SKIPS_IN_A_ROW:
            raise self.diverged(f"{MOST_SKIPS_IN_A_ROW} updates in a row had no finite gradients")

    def diverged(self, cause: str) -> TrainingError:
        kept = f"The last good save is that of step {self.saved_step}."
        return TrainingError(
            f"The run stops at step {self.progress.step}: {cause}. "
            f"{kept if self.saved_step else 'Nothing was saved.'} Try a lower --learning-rate, "
            "--clip-grad-norm 1, or a model in bfloat16 and not float16."
        )

    def report(self) -> None:
        progress, seconds = self.progress, self.unreported_seconds
        means, rate = _means(progress.unreported), self.optimizer.learning_rate.item()
        speed = progress.unreported.get("counted", 0) / seconds
        self.display.training(progress.step, means, speed, progress.counted)
        totals = {k: getattr(progress, k) for k in ("seconds", "tokens", "counted", "positions")}
        self.log(
            **_for_json(means),
            learning_rate=rate,
            peak_memory=self.stepper.peak_memory(),
            **totals,
        )
        for callback in self.callbacks:
            callback.on_train_loss_report(
                {
                    "iteration": progress.step,
                    **{f"train_{name}": mean for name, mean in means.items()},
                    "learning_rate": rate,
                    "iterations_per_second": self.unreported_steps / seconds,
                    "tokens_per_second": speed,
                    "trained_tokens": progress.counted,
                    "peak_memory": self.stepper.peak_memory() / 1e9,
                }
            )
        progress.unreported = {}
        self.unreported_steps, self.unreported_seconds = 0, 0.0

    def validate_if_due(self) -> bool:
        """Returns whether that gave the lowest loss so far."""
        settings, progress, began = self.settings, self.progress, time.perf_counter()
        is_due = progress.step % settings.steps_per_eval == 0 or progress.step == self.steps
        if not is_due or progress.validated_step == progress.step or not self.validation_batches:
            return False
        means = evaluate(
            self.stepper, self.validation, self.validation_batches, self.display, "val"
        )
        if means is None:
            return False
        loss = means["loss"]
        seconds, progress.validated_step = time.perf_counter() - began, progress.step
        if is_best := progress.is_best(loss):
            progress.best_step, progress.best_loss = progress.step, loss
        self.display.validation(progress.step, means, seconds)
        self.log(**_for_json(means, "val_"))
        for callback in self.callbacks:
            report = {f"val_{name}": n for name, n in (means | {"time": seconds}).items()}
            callback.on_val_loss_report({"iteration": progress.step, **report})
        return is_best

    def log(self, **values: Any) -> None:
        self.metrics.append({"step": self.progress.step, **values})
        if self.folder:
            self.folder.log(self.metrics[-1])

    def stage_checkpoint(self) -> None:
        model = self.stepper.model
        arrays, metadata = _checkpoint.contents(
            model, self.optimizer, self.identity, self.resumable
        )
        self.check_finite(arrays)
        if self.folder:
            self.folder.stage(_folder.CHECKPOINT, arrays, metadata)

    def check_finite(self, arrays: dict[str, mx.array]) -> None:
        finite: Any = mx.stack([mx.isfinite(a).all() for a in arrays.values()]).tolist()
        for name, is_finite in zip(arrays, finite, strict=True):
            if not is_finite:
                raise self.diverged(f"{name} is not finite")

    def save(self, is_kept: bool) -> None:
        """With `is_kept`, the adapters also get a numbered file, which no later save replaces."""
        step, weights = self.progress.step, named_arrays(self.stepper.model.trainable_parameters())
        # Weights can be finite and yet overflow the model. A bad row, in contrast, is only skipped.
        if self.sound_rows and not math.isfinite(
            self.stepper.evaluate(self.data, self.sound_rows).sums["loss"]
        ):
            raise self.diverged("the model's loss is no longer finite")
        if step == self.steps > 0 and self.optimizer.step.item() == 0:
            raise self.diverged("no update had finite gradients")
        if step < self.steps or self.resumable.step == step:
            self.stage_checkpoint()
        else:
            self.check_finite(weights)
        self.saved_step = self.resumable.step
        if not self.folder:
            return
        names = [_folder.numbered(step)] * is_kept + [_folder.ADAPTERS]
        for name in names:
            self.folder.stage(name, weights)
        if earlier := self.folder.commit(self.settings.for_mlx_lm() | {"iters": self.steps}):
            self.display.say(f"The files of an earlier run are now in {earlier}.")
        self.display.saved(names[0])

    def summarize(self) -> None:
        progress, say = self.progress, self.display.say
        seconds = time.perf_counter() - self.began
        say(
            f"Trained {progress.step:,} steps in {duration(seconds)}, at "
            f"{progress.tokens / seconds:,.0f} tokens a second and a peak memory of "
            f"{in_gb(self.stepper.peak_memory())}; "
            f"skipped {self.optimizer.skipped.item()} steps."
        )
        if not self.folder:
            return
        path = self.folder.path
        if (best := progress.best_step) is not None:
            where = path / _folder.numbered(best) if best else "before any training"
            say(f"Best validation loss {progress.best_loss:.3f}, at step {best}: {where}")
        say(f"Adapters: {path / _folder.ADAPTERS}")
        if image := plot(self.folder.metrics):
            self.folder.write(_folder.PLOT, image)
            say(f"Loss plot: {path / _folder.PLOT}")
