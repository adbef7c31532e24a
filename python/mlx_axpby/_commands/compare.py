"""`python -m mlx_axpby compare`: short fine-tunes by mlx-lm's command and by ours, as Markdown."""

import argparse
import math
import re
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby._commands.common import machine, say, with_progress
from mlx_axpby._commands.timed_run import COMMANDS, Run, RunError, timed_run
from mlx_axpby._info import on_gpu
from mlx_axpby.lm._errors import TrainingError, importing_mlx_lm

if TYPE_CHECKING:
    from mlx_axpby._commands.samples import Size

KINDS = ("dense", "windowed", "hybrid", "experts")
#: The share by which our loss of our adapters may differ from that of mlx-lm's code, in bfloat16.
ALLOWED = 0.01
HELD_OUT = 4
TEST_LOSS = re.compile(r"Test loss (\S+),")
#: A line of our report on a change that failed its trial.
FAILED = "ours fails on this device"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--models", nargs="+", choices=KINDS, default=KINDS)
    add("--width", type=int, choices=[64, 256, 512, 768, 1024], help="default: by the memory")
    add("--steps", type=_positive, help="default: 24 on a GPU, and 6 on a CPU")
    add(
        "--seconds",
        type=_positive,
        default=600 if _ext._gpu() == "cuda" else 60,
        help="after which a run is stopped. Default: 60, and 600 on CUDA, where a first run "
        "compiles for minutes",
    )
    add("--unmeasured", action="store_true", help="on Metal, make every change")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 2")
    return int(text)


def run(args: argparse.Namespace) -> int:
    try:
        with importing_mlx_lm():
            from mlx_axpby._commands import samples
    except TrainingError as error:
        raise SystemExit(str(error)) from None
    width = args.width or _width()
    steps = args.steps or (24 if on_gpu() else 6)
    say(", ".join(f"{name} {value}" for name, value in machine().items() if value is not None))
    say(
        f"\nLoRA on {samples.LAYERS} layers of width {width}, with random weights: {steps} steps "
        f"of {samples.BATCH} rows{', unmeasured' * args.unmeasured}.\n"
    )
    say("| model | by | seconds | in all | GiB | held-out loss | our speed, memory | agreement |")
    say("|---|---|--:|--:|--:|--:|--:|---|")
    faults = 0
    for kind in with_progress(args.models, len(args.models), "models"):
        with tempfile.TemporaryDirectory() as folder:
            faults += not _compare(kind, samples.size_of(kind, width, steps), Path(folder), args)
    say(
        "\nSeconds run from the first loss to the last, and in all from the start of the process. "
        "The held-out loss is by mlx-lm's code, and agreement compares that with ours."
    )
    return int(faults > 0)


def _width() -> int:
    """mlx-lm's side has no limit on its memory, so these leave it plenty."""
    from mlx_axpby.lm._memory import available

    if not on_gpu():
        return 64
    return next(width for width, gb in [(1024, 20), (768, 10), (512, 0)] if available() >= gb * 1e9)


def _compare(kind: str, size: "Size", folder: Path, args: argparse.Namespace) -> bool:
    """Prints the rows of a model, and returns whether our run was right."""
    from mlx_axpby._commands import samples

    with redirect_stdout(sys.stderr):
        samples.save_model(kind, size, folder / "model")
    held_out = samples.rows_of(size, HELD_OUT, 1)
    samples.save_rows(samples.rows_of(size, size.steps * samples.BATCH, 0), folder / "train.jsonl")
    samples.save_rows(held_out, folder / "test.jsonl")
    untrained = _loss(folder, None, held_out)
    say(f"| {kind}, rows of about {size.median} tokens | untrained | | | | {untrained:.3f} | | |")

    flags = ["--model", str(folder / "model"), "--data", str(folder), "--num-layers", "-1"]
    flags += ["--batch-size", str(samples.BATCH), "--iters", str(size.steps)]
    flags += ["--learning-rate", str(0.01 / size.width)]
    runs: dict[str, Run] = {}
    is_right = False
    for side, own in [("mlx-lm", []), ("ours", ["--test", *["--unmeasured"] * args.unmeasured])]:
        command = [*COMMANDS[side], *flags, "--adapter-path", str(folder / side), *own]
        try:
            runs[side] = found = timed_run(command, args.seconds)
        except RunError as error:
            say(f"| | {side} | | | | | | {str(error).replace('|', '/')} |")
            continue
        loss, gain, verdict = _loss(folder, side, held_out), "", ""
        if side == "ours":
            is_right, verdict = _verdict(found, loss)
            if theirs := runs.get("mlx-lm"):
                gain = f"{theirs.seconds / found.seconds:.2f}x, {found.gib / theirs.gib:.2f}x"
        figures = f"{found.seconds:.2f} | {found.in_all:.0f} | {found.gib:.3g} | {loss:.3f}"
        say(f"| | {side} | {figures} | {gain} | {verdict} |")
    return is_right


def _verdict(ours: Run, expected: float) -> tuple[bool, str]:
    found = next((float(m[1]) for line in ours.lines if (m := TEST_LOSS.match(line))), math.nan)
    error, failed = (
        abs(found / expected - 1),
        [line.strip() for line in ours.lines if FAILED in line],
    )
    verdict = f"{'within' if error <= ALLOWED else 'WRONG by'} {error:.2%}"
    return error <= ALLOWED and not failed, "; ".join([verdict, *failed])


def _loss(folder: Path, side: str | None, rows: list[list[int]]) -> float:
    """With a side's adapters, one row at a time, and with no code of ours."""
    import mlx.nn as nn
    from mlx_lm.tuner.utils import load_adapters
    from mlx_lm.utils import load_model

    model, _ = load_model(folder / "model")
    if side:
        load_adapters(model, str(folder / side)).eval()
    total = 0.0
    for tokens in map(mx.array, rows):
        logits = model(tokens[None, :-1])[0].astype(mx.float32)
        total += float(nn.losses.cross_entropy(logits, tokens[1:], reduction="sum"))
    del model, logits
    mx.clear_cache()
    return total / sum(len(row) - 1 for row in rows)
