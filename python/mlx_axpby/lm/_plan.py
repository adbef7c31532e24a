"""Before the first step: how rows are batched, and how a step is made to fit in memory."""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from mlx_axpby._info import on_gpu
from mlx_axpby._padding import round_up
from mlx_axpby._patch.trial import as_reason
from mlx_axpby.lm import _loss
from mlx_axpby.lm._batching import independence
from mlx_axpby.lm._batching.batches import rows_of
from mlx_axpby.lm._batching.ladder import UNIT, Ladder, Sample
from mlx_axpby.lm._batching.shapes import Row, Shape, Way
from mlx_axpby.lm._checkpoint import Progress
from mlx_axpby.lm._data.dataset import Dataset
from mlx_axpby.lm._errors import TrainingError
from mlx_axpby.lm._memory import Climb, available, half_way, in_gb, limited, peaks_of
from mlx_axpby.lm._rehearsal import or_failure
from mlx_axpby.lm._settings import Settings
from mlx_axpby.lm._step import Saving, Stepper

#: The ladder is fitted to the first steps, however many the run has, so that it can be extended.
SAMPLED_STEPS = 1000
SAMPLED_ROWS = 32_000
#: The share of the limit that a step may need. The rest is for running ahead, and for the cache.
USABLE = 0.94
#: The cache, as a share of the need. With ample memory it holds the buffers of several shapes.
CACHE, AMPLE_CACHE = 0.1, 3
#: MLX may allocate so many layers' activations, or chunks of logits, before it sees its limit.
UNSEEN = 2
#: The logits, their gradient, and what a soft cap keeps.
LOGITS_HELD = 3
#: With fewer rows in a chunk of logits, the LM head's time goes on reading its weight.
LEAST_CHUNK = 128
#: To say what would fit, a run that does not fit tries up to this size, or this share of its row.
SMALL, SMALL_SHARE = 512, 0.25
#: The factor of what was not measured, but read from a line.
CAUTIOUS = 1.15


@dataclass(frozen=True)
class Plan:
    #: The most of a micro-batch.
    positions: int
    saving: Saving
    #: The most bytes that a step needs, or that a trial has held.
    need: int
    #: A GPU with memory to spare is never made to wait. Its need includes running ahead.
    is_ample: bool = False


def bytes_of_logits(model: Module) -> int:
    """Of one position. Nothing is evaluated."""
    logits: mx.array = model(mx.zeros((1, 1), mx.int32))
    return logits.nbytes


def chunk_for(model: Module, limit: int) -> int:
    """The rows in a chunk of logits. The loss's own choice, True, follows the whole device."""
    room = limit - mx.get_active_memory()
    return room >= available() / 8 or max(room // 16 // bytes_of_logits(model), LEAST_CHUNK)


def planned(
    stepper: Stepper,
    splits: dict[str, Dataset],
    settings: Settings,
    limit: int,
    progress: Progress,
    say: Callable[[str], None],
) -> AbstractContextManager[None]:
    """Gives the stepper and `progress` the plan. The run goes on inside the result."""
    sample, line = _choose_way(stepper, splits, settings)
    say(line)
    planner, plan = Planner(stepper, sample, settings, limit), None
    mx.eval(stepper.state)
    if stepper.optimizer is not None:
        plan = planner.restored(progress.plan) or planner.for_training()
        progress.plan = planner.stored(plan)
    held_out = [each.most_tokens - 1 for name, each in splits.items() if name != "train"]
    plan = planner.for_evaluation(max(held_out, default=0), plan)
    say(planner.describe(plan))
    stepper.follow(Ladder(sample, plan.positions), plan.saving)
    stepper.peak_of_trials = plan.need
    return limited(*planner.limits(plan))


def _choose_way(
    stepper: Stepper, splits: dict[str, Dataset], settings: Settings
) -> tuple[Sample, str]:
    """The best way that is right for this model, and a line that says so."""
    data, size = next(iter(splits.values())), settings.batch_size
    steps = max(min(SAMPLED_STEPS, SAMPLED_ROWS // size), 1)
    order = data.in_order(settings.seed, 0, steps * size)
    batches = [order[i : i + size : stepper.ranks.size] for i in range(0, len(order), size)]
    longest = max(each.most_tokens for each in splits.values())
    vocabulary, reasons = int(data.tokens.max()) + 1, []

    # A caller's own objective is given rows.
    can_join = stepper.optimizer and stepper.objective in (_loss.next_token, _loss.in_mlx_ops)
    for way in list(Way)[0 if can_join and len(batches[0]) * data.sides > 1 else 1 :]:
        most = Row(data.most_tokens - (way is not Way.JOINED), int(data.targets.max()))
        sample = Sample([rows_of(data, b, way) for b in batches], most, way, stepper.device)
        length = max(sample.wanted_positions() if way is Way.JOINED else 0, longest + UNIT)
        check = partial(independence.objection, stepper.model, way, length, vocabulary)
        if not (reason := or_failure(check, as_reason)):
            break
        reasons.append(reason)
    because = f", since {'; and '.join(dict.fromkeys(reasons))}" if reasons else ""
    return sample, f"Rows are {way.value}{because}."


class Planner:
    """It splits steps first, and then checkpoints as few layers as will do."""

    def __init__(self, stepper: Stepper, sample: Sample, settings: Settings, limit: int) -> None:
        self.stepper, self.sample, self.settings, self.limit = stepper, sample, settings, limit
        self.budget, stepper.way = USABLE * limit, sample.way
        self.longest = round_up(sample.most.length, UNIT)
        self.layers, self.row_bytes = len(stepper.layers), bytes_of_logits(stepper.model)
        may_split = len(sample.steps[0]) > 1 or stepper.ranks.size > 1
        self.adds_up = may_split or settings.grad_accumulation_steps > 1
        #: By any trial of training. That is the run's peak too, so the steps may as well use it.
        self.most_held = 0

    def inputs(self) -> list[Any]:
        """A resumed run keeps its plan if these are the same, since measurements vary a little."""
        sample, settings = self.sample, self.settings
        return [
            settings.max_memory,
            settings.grad_checkpoint,
            self.stepper.ranks.size,
            str(mx.device_info().get("device_name")),
            sample.way.name,
            sample.wanted_positions(),
        ]

    def stored(self, plan: Plan) -> dict[str, Any]:
        return asdict(plan) | {"inputs": self.inputs()}

    def restored(self, stored: dict[str, Any] | None) -> Plan | None:
        if not stored or stored["inputs"] != self.inputs() or stored["need"] > self.budget:
            return None
        return Plan(
            stored["positions"], Saving(*stored["saving"]), stored["need"], stored["is_ample"]
        )

    def for_training(self) -> Plan:
        saving = self.stepper.saving._replace(layers=self.layers * self.settings.grad_checkpoint)
        if on_gpu() and (plan := self._if_ample(saving)):
            return plan
        climb, wanted = self._climb(saving), self.sample.wanted_positions()
        positions = climb.towards(wanted, self.budget, self.longest)
        if positions >= self.longest:
            plan = Plan(positions, saving, int(climb.need(positions)))
        else:
            plan = self._with_checkpoints(climb.need(self.longest))
        (update,) = self._peaks_of(self.stepper.trial_of_update(self.adds_up))
        if update > self.budget:
            raise self._refusal(max(update, plan.need), "The optimizer's update")
        # What runs ahead varies, so the first trials may have given up too soon.
        is_ample = on_gpu() and positions >= wanted and self.most_held <= half_way(self.limit)
        return replace(plan, need=min(self.most_held, int(self.budget)), is_ample=is_ample)

    def for_evaluation(self, longest: int, plan: Plan | None) -> Plan:
        """Makes sure of rows that may be longer than those of training."""
        longest = round_up(longest, UNIT)
        if plan and longest <= plan.positions:
            return plan
        saving = plan.saving if plan else self.stepper.saving

        def measure(size: int) -> tuple[int, list[int]]:
            length = min(size, longest)
            shape = Shape(
                size // length * length, size // length * length, ((size // length, length),)
            )
            return shape.positions, peaks_of(self.stepper.trial_of_evaluation(shape, saving))

        climb = Climb(measure, LOGITS_HELD * self.row_bytes)
        goal = longest if plan else max(longest, self.sample.wanted_positions())
        if least := self._shortfall(climb, goal, longest):
            raise self._refusal(least, f"A held-out row of {longest:,} tokens")
        positions = climb.largest_within(self.budget)
        need = int(climb.need(positions))
        return replace(plan, need=max(plan.need, need)) if plan else Plan(positions, saving, need)

    def _if_ample(self, saving: Saving) -> Plan | None:
        held, wanted = half_way(self.limit), self.sample.wanted_positions()
        if self._climb(saving, held).towards(wanted, held, wanted) < wanted:
            return None
        self._peaks_of(self.stepper.trial_of_update(self.adds_up), held)
        return Plan(wanted, saving, self.most_held, True) if self.most_held <= held else None

    def _peaks_of(self, phases: Iterable[Any], held: int = 1) -> list[int]:
        peaks = peaks_of(phases, held)
        self.most_held = max(self.most_held, *peaks)
        return peaks

    def _climb(self, saving: Saving, held: int = 1) -> Climb:
        def measure(size: int) -> tuple[int, list[int]]:
            top = Ladder(self.sample, size).top
            phases = self.stepper.trial(top, saving, self.adds_up)
            return top.positions, self._peaks_of(phases, held)

        return Climb(measure, LOGITS_HELD * self.row_bytes)

    def _with_checkpoints(self, need_without: float) -> Plan:
        """From all layers down. Each one that keeps its activations adds about the same."""
        saving = Saving(self.layers, LEAST_CHUNK)
        climb = self._climb(saving)
        if need := self._shortfall(climb, self.longest, self.longest):
            (update,) = peaks_of(self.stepper.trial_of_update(self.adds_up))
            row = f"The longest row, of {self.sample.most.length:,} positions,"
            raise self._refusal(max(need, update), row)

        plan, peaks = (
            Plan(self.longest, saving, int(climb.need(self.longest))),
            climb.peaks[self.longest],
        )
        # The last layer is recomputed as soon as its forward pass has ended, so it saves little.
        each = CAUTIOUS * (need_without - plan.need) / max(self.layers - 1, 1)
        while not self.settings.grad_checkpoint:
            fewer = min(int((self.budget - plan.need) / max(each, 1)), plan.saving.layers)
            if not fewer:
                break
            saving = saving._replace(layers=plan.saving.layers - fewer)
            _, found = self._climb(saving).measure(self.longest)
            if max(found) > self.budget:
                each = (max(found) - plan.need) / fewer  # so the next try lies between the two
                continue
            before, peaks = peaks, found
            if whole := fewer - (plan.saving.layers == self.layers):
                each = max(b - a for a, b in zip(before, peaks, strict=True)) / whole
            plan = Plan(self.longest, saving, max(peaks))
        return plan

    def _shortfall(self, climb: Climb, goal: int, longest: int) -> float:
        """Climbs. Gives 0 if the longest row fits, and otherwise what it needs.

        That comes from small sizes, which may be over the limit, but not over what the device has.
        They may reach the row, and show that the climb gave up too soon.
        """
        if climb.towards(goal, self.budget, longest) >= longest:
            return 0
        size = min(max(SMALL, int(SMALL_SHARE * longest)), longest)
        for each in (size // 2, size):  # the LM head's share grows only up to its chunk
            climb.towards(each, max(available(), self.budget))
        if climb.largest_within(self.budget) >= longest:
            return 0
        measured = climb.need(max(climb.peaks))
        return measured + CAUTIOUS * (climb.need(longest) - measured)

    def _refusal(self, need: float, what: str) -> TrainingError:
        least = math.ceil(1.01 * max(need, self.budget) / USABLE)
        has = "--max-memory is" if self.settings.max_memory else "this device allows"
        return TrainingError(
            f"The run needs at least {in_gb(least)}, but {has} {in_gb(self.limit)}. {what} does "
            f"not fit beside {in_gb(mx.get_active_memory())} of weights and optimizer state. Raise "
            "--max-memory if there is that much, or lower --max-seq-length or --num-layers, or "
            "take a quantized model."
        )

    def describe(self, plan: Plan) -> str:
        layers = plan.saving.layers
        checkpointed = f"{layers} of {self.layers} layers are" if layers else "no layer is"
        cache = f", and up to {in_gb(self._cache(plan))} of cache" * plan.is_ample
        return (
            f"Memory: about {in_gb(plan.need)} of {in_gb(self.limit)}{cache}. A micro-batch "
            f"has up to {plan.positions:,} positions, and {checkpointed} checkpointed."
        )

    def limits(self, plan: Plan) -> tuple[int, int]:
        """For `limited`. On a GPU, the first bounds the cache too."""
        cache = self._cache(plan)
        if plan.is_ample:
            return plan.need + cache, plan.need + cache
        layer = (plan.need - mx.get_active_memory()) / (self.layers - plan.saving.layers + UNSEEN)
        chunk = self.row_bytes * max(plan.saving.chunked, LEAST_CHUNK)
        return int(max(plan.need + cache * on_gpu() - UNSEEN * max(layer, chunk), 1)), cache

    def _cache(self, plan: Plan) -> int:
        varying = plan.need - mx.get_active_memory()
        wanted = AMPLE_CACHE * varying if plan.is_ample else CACHE * plan.need
        return int(max(min(wanted, (self.limit - plan.need) / 2), 0))
