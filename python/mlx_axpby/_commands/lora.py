"""`python -m mlx_axpby lora`: mlx-lm's flags and ours, for one call of our trainer."""

import argparse
import os
import shlex
import signal
import sys
from contextlib import suppress

import mlx.core as mx

from mlx_axpby import _ext
from mlx_axpby.lm._errors import Interrupted, TrainingError, importing_mlx_lm

PROGRAM = "python -m mlx_axpby lora"
#: MLX builds each CUDA graph anew, which costs a step's host more than plain launches do. Without
#: graphs it frees memory by the count of launches alone, so that is lowered.
WITHOUT_GRAPHS = {"MLX_USE_CUDA_GRAPHS": "0", "MLX_MAX_OPS_PER_BUFFER": "30"}


def build_parser() -> argparse.ArgumentParser:
    from mlx_lm import lora

    from mlx_axpby.lm._settings import CHANGES, OBJECTIVES, TRAIN_ON

    parser: argparse.ArgumentParser = lora.build_parser()
    parser.prog = PROGRAM
    add = parser.add_argument_group(
        "mlx-axpby's options",
        "--data may also be one .jsonl, .json or .parquet file, which is the training set.",
    ).add_argument
    add(
        "--objective",
        choices=OBJECTIVES,
        help="The next token's loss, which is the default, or direct preference optimization on "
        "rows of prompt, chosen and rejected.",
    )
    add("--beta", type=float, help="How closely DPO keeps to the reference. The default is 0.1.")
    add(
        "--train-on",
        choices=TRAIN_ON,
        help="Which tokens of a chat count: all, each assistant turn, or the last turn, as with "
        "--mask-prompt.",
    )
    add("--epochs", type=float, metavar="N", help="Passes over the data, in place of --iters.")
    add(
        "--resume",
        action="store_true",
        help="Added to the command that began a run: go on from its last save in --adapter-path.",
    )
    add(
        "--max-memory",
        type=float,
        metavar="GB",
        help="The most that the run may hold, in 10^9 bytes. It splits steps and checkpoints "
        "layers to fit. The default follows the device.",
    )
    add(
        "--dry-run",
        action="store_true",
        help="Check the data, show a row, plan the memory and estimate the time. Train and "
        "write nothing.",
    )
    add(
        "--clip-grad-norm",
        type=float,
        metavar="NORM",
        help="Clip the gradients to this global norm, within the update.",
    )
    add(
        "--skip-nonfinite",
        action=argparse.BooleanOptionalAction,
        help="Skip an update whose gradients are not finite, and stop after ten in a row. That is "
        "the default. Otherwise stop at the first.",
    )
    add(
        "--skip",
        nargs="+",
        action="extend",
        choices=CHANGES,
        metavar="NAME",
        help=f"Leave these to MLX's ops: {', '.join(CHANGES)}. "
        "With 'lora', the adapters' matmuls stay float32 in a bfloat16 model.",
    )
    add(
        "--unmeasured",
        action="store_true",
        help="On Metal, also make the changes that are not sure to move fewer bytes.",
    )
    parser.set_defaults(**dict.fromkeys(vars(parser.parse_args([]))))  # None leaves it to the YAML
    return parser


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if _ext._gpu() == "cuda" and not WITHOUT_GRAPHS.keys() & os.environ:
        os.environ.update(WITHOUT_GRAPHS)
    try:
        with importing_mlx_lm():
            from mlx_axpby.lm import _run, _settings

            parser = build_parser()
        _run.run(_settings.from_flags(vars(parser.parse_args(argv))))
    except TrainingError as error:
        print(f"{PROGRAM}: error: {error}", file=sys.stderr)
        return 1
    except Interrupted as stop:
        with suppress(OSError):  # the terminal may have gone
            _say_how_to_resume(argv, stop.saved)
        return 128 + stop.signal
    except KeyboardInterrupt:
        print("Stopped at once. Earlier saves are unharmed.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _say_how_to_resume(argv: list[str], saved: int) -> None:
    group = mx.distributed.init()
    if group.rank() > 0:
        return
    flags = [*argv, "--resume"] if saved and "--resume" not in argv else argv
    print(f"Stopped, with a save of step {saved}." if saved else "Stopped before any update.")
    print(f"To go on, run this{' under mlx.launch, as before' * (group.size() > 1)}:")
    print(shlex.join([sys.executable, "-m", "mlx_axpby", "lora", *flags]), flush=True)
