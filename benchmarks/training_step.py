"""The time and the peak memory of a training step, mlx-lm's beside ours.

A step is compiled, and has each side's loss and AdamW. LoRA has rank 8 on the last 16 layers;
"full" trains everything and clips the gradients. Each side of each workload has a process of its
own, because a second step in one process runs slower. It needs the `lm` extra, and for the 0.6B
model a GPU with 32 GB.
"""

import argparse
import json
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
from mlx_lm.tuner import linear_to_lora_layers, trainer

import architectures
import mlx_axpby as ax
import policy_step
from kernel_times import GROUPS, IDLE, by_group, kernel_times
from mlx_axpby._info import on_gpu
from peaks import peak_of


@dataclass(frozen=True)
class Workload:
    tokens: int
    #: On an H100: our speed and memory beside stock's, or else our ms and GiB.
    target: str = ""
    batch: int = 4
    full: bool = False
    checkpointed: bool = False
    bits: int | None = None
    #: Of the target, and on a GPU the default.
    model: str = "0.6b"
    #: Whether mlx-lm takes the step within minutes.
    has_stock: bool = True


WORKLOADS = {
    "lora": Workload(2048, "2x, 0.5x"),
    "lora-checkpointed": Workload(2048, "2x, 0.45x", checkpointed=True),
    "lora-short": Workload(256, "1.6x, 0.85x"),
    "lora-4bit": Workload(2048, "1.45x, 0.55x", bits=4),
    "lora-4bit-4b": Workload(512, "2.2x, 0.7x", bits=4, model="4b"),
    "lora-2016": Workload(2016, "within 5% of lora"),
    "lora-gemma": Workload(8192, "120, 12", batch=1, model="gemma-1b"),
    "lora-delta": Workload(2048, "150, 14", model="qwen3.5-0.8b", has_stock=False),
    "lora-delta-short": Workload(512, "70, 2.8", batch=1, model="qwen3.5-0.8b", has_stock=False),
    "lora-lfm2": Workload(2048, model="lfm2-1.2b"),
    "lora-mamba2": Workload(1024, batch=1, model="granite-h-1b"),
    "lora-experts": Workload(512, "6x, 0.75x", bits=4, model="30b-a3b"),
    "lora-gpt-oss": Workload(2048, "5x, 0.75x", batch=1, bits=4, model="gpt-oss"),
    "full": Workload(2048, "1.25x, 0.8x", full=True),
    "full-short": Workload(512, "1.4x, 0.95x", full=True),
}
#: The small model's sequences are this many times shorter.
SMALL_DIVISOR = 16
LORA_LAYERS = 16
LORA = {"rank": 8, "scale": 20.0, "dropout": 0.0}
RATE = 1e-5
MAX_NORM = 1.0
WARM_UP_STEPS = 3
#: Of the search for the longest sequence.
LENGTH_UNIT = 512


@dataclass(frozen=True)
class Result:
    seconds: float
    peak_bytes: int
    losses: list[float]


def make_model(workload: Workload, args: argparse.Namespace) -> nn.Module:
    model = architectures.build(workload.model, args.layers)
    if workload.bits:
        nn.quantize(model, 64, workload.bits)
    if not workload.full:
        model.freeze()
        linear_to_lora_layers(model, LORA_LAYERS, LORA)
    if workload.checkpointed:
        trainer.grad_checkpoint(model.layers[0])
    return model


def make_step(model: nn.Module, workload: Workload, ours: bool) -> Callable[[], float]:
    loss = ax.lm.loss if ours else trainer.default_loss
    max_norm = MAX_NORM if workload.full else None
    optimizer = ax.optimizers.AdamW(RATE, max_norm=max_norm) if ours else optim.AdamW(RATE)
    optimizer.init(model.trainable_parameters())
    vocabulary = architectures.SHAPES[workload.model]["vocab_size"]
    batch = mx.random.randint(0, vocabulary, (workload.batch, workload.tokens + 1))
    lengths = mx.array([[0, workload.tokens + 1]] * workload.batch)
    state = [model.state, optimizer.state, mx.random.state]
    mx.eval(state, batch)

    @partial(mx.compile, inputs=state, outputs=state)
    def compiled(batch: mx.array, lengths: mx.array) -> mx.array:
        (value, _), grads = nn.value_and_grad(model, loss)(model, batch, lengths)
        if max_norm and not ours:
            grads, _ = optim.clip_grad_norm(grads, max_norm)
        optimizer.update(model, grads)
        return value

    def step() -> float:
        value = compiled(batch, lengths)
        mx.eval(value, state)
        return value.item()

    return step


def model_for(workload: Workload, ours: bool, args: argparse.Namespace) -> nn.Module:
    model = make_model(workload, args)
    if ours:
        ax.patch(model, skip=args.skip, unmeasured=args.unmeasured)
    return model


def prepare(workload: Workload, ours: bool, args: argparse.Namespace) -> Callable[[], float]:
    return make_step(model_for(workload, ours, args), workload, ours)


def measure(workload: Workload, ours: bool, args: argparse.Namespace) -> Result:
    step = prepare(workload, ours, args)
    losses, seconds = [], []
    for _ in range(WARM_UP_STEPS + args.steps):
        start = time.perf_counter()
        losses.append(step())
        seconds.append(time.perf_counter() - start)
    return Result(statistics.median(seconds[WARM_UP_STEPS:]), peak_of(step), losses)


def longest_sequence(workload: Workload, ours: bool, args: argparse.Namespace) -> int:
    """It follows the line through the last two peaks, to at most twice a length that fits."""
    model, limit = model_for(workload, ours, args), args.longest * 2**30
    mx.set_cache_limit(0)
    fits, too_long, units, last = 0, math.inf, 1, None
    while too_long - fits > 1:
        one = replace(workload, batch=args.batch or 1, tokens=units * LENGTH_UNIT)
        peak = peak_of(make_step(model, one, ours))
        fits, too_long = (units, too_long) if peak <= limit else (fits, units)
        slope = max((peak - last[1]) / (units - last[0]), 1) if last else 1
        last, aim = (units, peak), int(units + (limit - peak) / slope)
        units = int(max(min(aim, 2 * fits, too_long - 1), fits + 1))
    return fits * LENGTH_UNIT


def report_longest(processes: ProcessPoolExecutor, args: argparse.Namespace) -> None:
    print(f"| workload | stock: tokens in {args.longest} GiB | ours |\n|---|--:|--:|")
    for name in args.workloads:
        workload = replace(sized(WORKLOADS[name], args), has_stock=True)  # it takes few steps
        stock, ours = both_sides(processes, longest_sequence, workload, args)
        print(f"| {name} | {stock} | {ours} |", flush=True)


def both_sides(
    processes: ProcessPoolExecutor,
    function: Callable[..., Any],
    workload: Workload,
    args: argparse.Namespace,
) -> tuple[Any, Any]:
    """Stock's result, or None, and ours."""
    stock = (
        processes.submit(function, workload, False, args).result() if workload.has_stock else None
    )
    return stock, processes.submit(function, workload, True, args).result()


def profile(workload: Workload, args: argparse.Namespace) -> Counter[str]:
    step = prepare(workload, True, args)
    for _ in range(WARM_UP_STEPS):
        step()
    return by_group(kernel_times(step))


def report_profiles(processes: ProcessPoolExecutor, args: argparse.Namespace) -> None:
    workloads = [sized(WORKLOADS[name], args) for name in args.workloads]
    columns = [processes.submit(profile, workload, args).result() for workload in workloads]
    print(f"| ms | {' | '.join(args.workloads)} |\n|---|{'--:|' * len(columns)}")
    for group in (*GROUPS, IDLE):
        print(f"| {group} | {' | '.join(f'{1e3 * column[group]:.1f}' for column in columns)} |")


def sized(workload: Workload, args: argparse.Namespace) -> Workload:
    model = args.model or (workload.model if on_gpu() else "small")
    tokens = args.tokens or workload.tokens // (SMALL_DIVISOR if model == "small" else 1)
    return replace(workload, batch=args.batch or workload.batch, tokens=tokens, model=model)


def table_row(name: str, workload: Workload, stock: Result | None, ours: Result) -> str:
    cells = [
        f"{name}, {workload.batch} x {workload.tokens}",
        *(f"{1e3 * s.seconds:.1f}, {s.peak_bytes / 2**30:.3g}" if s else "" for s in (stock, ours)),
        f"{stock.seconds / ours.seconds:.2f}x, {ours.peak_bytes / stock.peak_bytes:.2f}x"
        if stock
        else "",
        workload.target,
        ", ".join(f"{side.losses[-1]:.3f}" for side in (stock, ours) if side),
    ]
    return f"| {' | '.join(cells)} |"


def report_steps(processes: ProcessPoolExecutor, args: argparse.Namespace) -> None:
    print("| workload | stock: ms, GiB | ours | speed, memory | H100's target | last losses |")
    print("|---|--:|--:|--:|--:|--:|")
    results = {}
    for name in args.workloads:
        workload = sized(WORKLOADS[name], args)
        stock, ours = both_sides(processes, measure, workload, args)
        print(table_row(name, workload, stock, ours), flush=True)
        results[name] = {**asdict(workload), "stock": stock and asdict(stock), "ours": asdict(ours)}
        if args.json:
            args.json.write_text(json.dumps(results, indent=1))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", choices=architectures.SHAPES, help="in place of each workload's")
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--layers", type=int, help="in place of the model's")
    add("--batch", type=int, help="in place of each workload's")
    add("--tokens", type=int, help="in place of each workload's")
    add("--steps", type=int, default=15, help="the median of this many is the time")
    add("--skip", nargs="+", default=[], metavar="KIND", help="for ax.patch")
    add("--unmeasured", action="store_true", help="for ax.patch")
    add("--json", type=Path, metavar="FILE", help="write the results here too")
    add("--longest", type=float, metavar="GIB", help="find the longest sequence that fits in this")
    add("--profile", action="store_true", help="where our step's time goes, on CUDA; needs PyTorch")
    add("--clipping-only", action="store_true", help="time clipping for the 0.6B model")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    print(mx.device_info().get("device_name"), ax.info())
    if args.clipping_only:
        policy_step.time_clipping(architectures.build("0.6b", args.layers))
        return
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        report = report_profiles if args.profile else report_steps
        (report_longest if args.longest else report)(processes, args)


if __name__ == "__main__":
    main()
