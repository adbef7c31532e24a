"""Puts our layers, loss and optimizer into a run, each only if it works on this device."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import mlx.core as mx

from mlx_axpby import _patch
from mlx_axpby._patch.report import Entry, Report
from mlx_axpby._patch.swap import noise
from mlx_axpby._patch.trial import as_reason, disagreement
from mlx_axpby.lm import _loss, _optimizer
from mlx_axpby.lm._guarded import Guarded
from mlx_axpby.lm._loss import Objective
from mlx_axpby.lm._rehearsal import Rehearsal, failure_of
from mlx_axpby.lm._settings import Settings
from mlx_axpby.optimizers._options import Options

OUR_LOSS = "our cross entropy, which takes large logits in chunks"


def speed_up(
    rehearsal: Rehearsal,
    objective: Objective | None,
    optimizer: Any,
    settings: Settings,
    chunked: int,
) -> tuple[Objective, Any, Report]:
    """The report, not a warning, says what failed."""
    rehearsal.model.train(optimizer is not None)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\[patch\]", RuntimeWarning)
        entries = _patched(rehearsal, objective or _loss.in_mlx_ops, settings)
    if objective is None:
        reason = _patch.SKIPPED if "loss" in settings.skip else _failure_of_loss(rehearsal, chunked)
        entries.append(Entry("loss", "MLX's", not reason, reason or OUR_LOSS))
        objective = _loss.in_mlx_ops if reason else _loss.next_token
    if optimizer is not None:
        optimizer, entry = _chosen_optimizer(rehearsal, objective, optimizer, settings)
        entries.append(entry)
    return objective, optimizer, Report(tuple(entries))


def _patched(rehearsal: Rehearsal, objective: Objective, settings: Settings) -> list[Entry]:
    """If the patched model fails, the kinds are taken one by one, and those that fail are left."""
    wanted = [kind for kind in _patch.KINDS if kind not in settings.skip]
    failures: dict[str, str] = {}

    def patch_with(kinds: list[str]) -> Report:
        _patch.unpatch(rehearsal.model)
        skip = [kind for kind in _patch.KINDS if kind not in kinds]
        return _patch.patch(rehearsal.model, skip=skip, unmeasured=settings.unmeasured)

    report = patch_with(wanted)
    if failure_of(lambda: rehearsal.layers(objective)):
        kept: list[str] = []
        for kind in wanted:
            patch_with([*kept, kind])
            if failure := failure_of(lambda: rehearsal.layers(objective)):
                failures[kind] = as_reason(failure)
            else:
                kept.append(kind)
        report = patch_with(kept)
    return [replace(e, note=failures.get(e.kind, e.note)) for e in report.entries]


def _failure_of_loss(rehearsal: Rehearsal, chunked: int) -> str | None:
    """Ours is held against MLX's ops, on prompts, padding and chunks, with the model's classes."""
    classes, dtype = rehearsal.logits()
    tokens = mx.random.randint(0, min(classes, 50), (3, 9), key=mx.random.key(0))
    counted = _loss.between(mx.array([[0, 9], [3, 6], [2, 2]]), 9)
    table, head = noise(1, 50, 16, dtype=dtype), noise(2, 16, classes, dtype=dtype) / 4

    def run(objective: Objective, **options: int) -> dict[str, mx.array]:
        def mean_and_count(table: mx.array) -> Any:
            return objective(lambda inputs: table[inputs] @ head, tokens, counted, **options)

        (mean, count), gradient = mx.value_and_grad(mean_and_count)(table)
        return {"the mean": mean, "the count": count, "the gradient": gradient}

    failure = disagreement(lambda: run(_loss.in_mlx_ops), lambda: run(_loss.next_token, chunked=16))
    failure = failure or failure_of(
        lambda: rehearsal.losses(partial(_loss.next_token, chunked=chunked))
    )
    return failure and as_reason(failure)


def _chosen_optimizer(
    rehearsal: Rehearsal, objective: Objective, theirs: Any, settings: Settings
) -> tuple[Any, Entry]:
    """Either one skips what is not finite. The loop decides whether the run then goes on."""
    options = Options(settings.clip_grad_norm, skip_nonfinite=True, seed=settings.seed)
    dtypes = rehearsal.parameter_dtypes()

    def rehearse() -> Any:
        unused = _optimizer.twin_of(_optimizer.unused_copy(theirs), **vars(options))
        return rehearsal.update(objective, unused)

    if "optimizer" in settings.skip:
        reason = _patch.SKIPPED
    elif type(theirs) not in _optimizer.TWINS:
        reason = f"we have no {type(theirs).__name__}"
    elif failure := _optimizer.try_optimizer(theirs, options, dtypes) or failure_of(rehearse):
        reason = as_reason(failure)
    else:
        ours = _optimizer.twin_of(theirs, **vars(options))
        return ours, Entry("optimizer", "MLX's", True, _optimizer.describe(ours, dtypes))
    note = "; ".join([reason, *_optimizer.clipping(options)])
    return Guarded(theirs, options.max_norm), Entry("optimizer", "MLX's", False, note)
