"""A whole run, in order: what can fail cheaply fails before the weights are loaded."""

import math
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm.tuner.callbacks import get_reporting_callbacks
from mlx_lm.tuner.utils import print_trainable_parameters
from mlx_lm.utils import maybe_set_recommended_wired_limit

from mlx_axpby.lm import _folder, _model, _optimizer
from mlx_axpby.lm._api import Result
from mlx_axpby.lm._batching.shapes import this_device
from mlx_axpby.lm._checkpoint import Checkpoint, Identity, Progress, decisive_settings
from mlx_axpby.lm._data import formats, sources
from mlx_axpby.lm._data.dataset import Dataset
from mlx_axpby.lm._data.tokenizing import Tokenizing
from mlx_axpby.lm._display import Display, duration, rewards
from mlx_axpby.lm._dpo import PairStepper
from mlx_axpby.lm._errors import TrainingError, failing_as
from mlx_axpby.lm._folder import Folder
from mlx_axpby.lm._loop import Training, evaluate, held_out, rows_wanted
from mlx_axpby.lm._loss import Objective
from mlx_axpby.lm._memory import available, half_way, limited
from mlx_axpby.lm._plan import chunk_for, planned
from mlx_axpby.lm._ranks import Ranks
from mlx_axpby.lm._rehearsal import Rehearsal
from mlx_axpby.lm._settings import DEFAULTS, Settings, with_hint
from mlx_axpby.lm._speedups import speed_up
from mlx_axpby.lm._step import Stepper


def run(settings: Settings, objective: Objective | None = None, callback: Any = None) -> Result:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "true")
    ranks = Ranks()
    display = Display(is_shown=ranks.rank == 0)
    for key in settings.unknown:
        display.say(f"{settings.config} has a key that nothing reads: {with_hint(key, DEFAULTS)}.")
    trains = settings.train or (settings.dry_run and not settings.test)
    optimizer = _optimizer.from_settings(settings) if trains else None
    found = sources.find(settings, ["train", "valid"] * trains + ["test"] * settings.test)

    with ExitStack() as stack:
        folder = None
        if trains and ranks.rank == 0 and not settings.dry_run:
            folder = Folder(Path(settings.adapter_path))
            stack.enter_context(folder.claimed())
        checkpoint = _checkpoint(settings, ranks, display) if trains and settings.resume else None
        began = checkpoint.identity.began if checkpoint else datetime.now().isoformat()

        display.say("Loading datasets")
        tokenizer = _model.load_tokenizer(settings)
        today = datetime.fromisoformat(began)
        tokenize = Tokenizing(tokenizer, settings.train_on, settings.max_seq_length, today)
        data = {
            split: _read(split, its, tokenize, settings, display) for split, its in found.items()
        }
        identity = Identity(
            decisive_settings(settings), began, data["train"].digest() if trains else "", ""
        )
        if checkpoint and checkpoint.identity.data != identity.data:
            raise checkpoint.refuse("the training data, or the tokenizer, is not the same")
        if settings.dry_run:
            display.example(next(iter(data.values())), tokenizer)

        display.say("Loading pretrained model")
        limit = round(settings.max_memory * 1e9) if settings.max_memory else available()
        model, tokenizer = _model.load(settings, max(limit, available()))
        stack.enter_context(limited(held := half_way(limit), held - 1))
        # Without adapters, DPO's reference is these weights, whatever is loaded over them.
        replaces_them = checkpoint or settings.resume_adapter_file or not trains
        loaded = model.parameters() if settings.objective == "dpo" and replaces_them else None
        if trains:
            _model.choose_trained(model, settings)
            identity = replace(identity, model=_model.digest(model))
            if checkpoint and checkpoint.identity.model != identity.model:
                raise checkpoint.refuse("the model is not the same")
            if settings.resume_adapter_file and not checkpoint:
                _model.start_from(model, settings, display.say)
            print_trainable_parameters(model)
        elif settings.adapter_path:
            _model.load_trained(model, settings.adapter_path)

        maybe_set_recommended_wired_limit()
        splits = {name: each for name, each in data.items() if each}
        stepper = _sped_up(model, objective, optimizer, splits, settings, ranks, limit, display)
        if checkpoint:
            checkpoint.restore(model, stepper.optimizer)
        progress = checkpoint.progress if checkpoint else Progress()
        stack.enter_context(planned(stepper, splits, settings, limit, progress, display.say))
        if isinstance(stepper, PairStepper) and not (stepper.has_adapters or settings.dry_run):
            _store_reference(stepper, loaded, splits, settings, display)
        del loaded

        metrics: list[dict[str, Any]] = []
        if trains and settings.dry_run:
            _estimate(stepper, data["train"], settings, display)
        elif trains:
            if checkpoint and folder:
                folder.take_up(progress.step)
            callbacks = _callbacks(settings, callback) if folder else []
            metrics = list(folder.metrics) if folder else []
            Training(
                settings, data["train"], data["valid"], stepper, identity, progress, display,
                folder, callbacks, metrics,
            ).run()  # fmt: skip
        tests = settings.test and not settings.dry_run
        test_loss = _test(stepper, data["test"], settings, display) if tests else None
    return Result(model.eval(), tokenizer, metrics, test_loss)


def _sped_up(
    model: Module,
    objective: Objective | None,
    optimizer: Any,
    splits: dict[str, Dataset],
    settings: Settings,
    ranks: Ranks,
    limit: int,
    display: Display,
) -> Stepper:
    longest = max(each.most_tokens for each in splits.values())
    positions = min(longest * -(-settings.batch_size // ranks.size), this_device().enough)
    rehearsal = Rehearsal(model, max(positions, longest), longest, trains=optimizer is not None)
    chunked = chunk_for(model, limit)
    objective, optimizer, report = speed_up(rehearsal, objective, optimizer, settings, chunked)
    display.say(str(report))
    if settings.objective == "dpo":
        return PairStepper(model, objective, optimizer, ranks, chunked, beta=settings.beta)
    return Stepper(model, objective, optimizer, ranks, chunked)


def _store_reference(
    stepper: PairStepper,
    weights: Any,
    splits: dict[str, Dataset],
    settings: Settings,
    display: Display,
) -> None:
    """For the pairs that the run will read. `weights` is None if the model still has them."""
    display.say("Computing the reference's log-probabilities")
    model, size, ranks = stepper.model, settings.batch_size, stepper.ranks
    current = model.parameters()
    model.update(weights or current)
    for name, data in splits.items():
        if name == "train":
            starts = range(0, min(rows_wanted(settings, data), len(data)), size)
            groups = [data.in_order(settings.seed, i, min(i + size, len(data))) for i in starts]
        else:
            batches = settings.val_batches if name == "valid" else settings.test_batches
            groups = held_out(data, batches, settings, ranks)
        with display.bar(name, len(groups)) as advance:
            stepper.store_reference(data, groups, name == "train", advance)
    model.update(current)


def _checkpoint(settings: Settings, ranks: Ranks, display: Display) -> Checkpoint | None:
    """None for a run that was stopped before its first save, which starts again."""
    ranks.sum(0)  # the first rank has put the last save in place
    folder = Path(settings.adapter_path)
    path = folder / _folder.CHECKPOINT
    checkpoint = Checkpoint.read(path) if path.exists() else None
    step = checkpoint.progress.step if checkpoint else -1
    if ranks.sum(ranks.from_first(step) != step)[0]:
        raise TrainingError(f"The ranks do not see the same {path}. Copy the first host's to all.")
    if checkpoint:
        checkpoint.check_settings(settings)
        display.say(f"Resuming after step {step}.")
    elif (folder / _folder.ADAPTERS).exists():
        raise TrainingError(
            f"{folder} has adapters, but no {_folder.CHECKPOINT} to resume from. To start a new "
            f"run from them, give --resume-adapter-file {folder / _folder.ADAPTERS} in place of "
            "--resume."
        )
    else:
        display.say(f"There is no save in {folder}, so the run starts from the beginning.")
    return checkpoint


def _read(
    split: str,
    found: list[sources.Source],
    tokenize: Tokenizing,
    settings: Settings,
    display: Display,
) -> Dataset:
    pairs = settings.objective == "dpo"
    rows = (tokenize(formats.read(each, tokenize.train_on != "all", pairs)) for each in found)
    data = Dataset.of(chain.from_iterable(rows), tokenize.longest, 1 + pairs)
    names = ", ".join(source.name for source in found)
    if not data and data.dropped_pairs:
        raise TrainingError(
            f"The sides of all {data.dropped:,} pairs, from {data.dropped_pairs[0]} on, are the "
            f"same within --max-seq-length {data.longest}. Raise that, or check the answers."
        )
    if not data and data.dropped:
        raise TrainingError(
            f"None of the {data.dropped:,} rows of {names} has a token to train on within "
            f"--max-seq-length {data.longest}. Raise that, or check that the rows have answers."
        )
    if not data and split != "valid":
        raise TrainingError(f"{names} has no rows.")
    if data:
        display.statistics(split, data)
    else:
        display.say("  valid: no rows, so the run is not validated")
    return data


def _callbacks(settings: Settings, own: Any) -> list[Any]:
    with failing_as(f"Cannot report to {settings.report_to}"):
        services = get_reporting_callbacks(
            settings.report_to,
            settings.project_name,
            settings.adapter_path,
            settings.for_mlx_lm(),  # type: ignore[arg-type]
        )
    return [callback for callback in (services, own) if callback is not None]


def _estimate(stepper: Stepper, data: Dataset, settings: Settings, display: Display) -> None:
    """Times the gradient of a typical micro-batch, and scales that by the cost of a step."""
    ladder, rows = stepper.ladder, rows_wanted(settings, data)
    steps, sampled = -(-rows // settings.batch_size), ladder.sample.steps
    shapes = sorted(
        (shape for step in sampled for shape, _ in ladder.split(step)), key=ladder.device.cost
    )
    typical = shapes[len(shapes) // 2]
    for _ in range(2):  # the first compiles
        began = time.perf_counter()
        mx.eval(stepper.work(typical))
    scale = sum(map(ladder.device.cost, shapes)) / len(sampled) / ladder.device.cost(typical)
    seconds = (time.perf_counter() - began) * scale
    display.say(
        f"{steps:,} steps of {settings.batch_size} rows are {rows / len(data):.3g} epochs. At "
        f"{seconds:.2g} s a step, they take about {duration(steps * seconds)}, without compiling "
        "and validation."
    )
    display.say("This was a dry run: nothing was trained or written.")


def _test(stepper: Stepper, data: Dataset, settings: Settings, display: Display) -> float:
    batches = held_out(data, settings.test_batches, settings, stepper.ranks)
    means = evaluate(stepper, data, batches, display, "test") or {"loss": math.nan}
    if not math.isfinite(loss := means["loss"]):
        raise TrainingError(f"The test loss is {loss}: the model or its adapters overflow.")
    rest = rewards(means).strip() or f"Test ppl {math.exp(min(loss, 700)):.3f}"
    display.say(f"Test loss {loss:.3f}, {rest}.")
    return loss
