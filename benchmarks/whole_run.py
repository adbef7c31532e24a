"""Whole runs of the `lora` command on real text: ours, mlx-lm's, and PyTorch's with PEFT.

Each side has a process of its own, and trains adapters on all layers. A run is timed from its first
loss to its last. "In all" is the whole process, which also imports, loads, plans and saves.
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import mlx.core as mx

import architectures
import mlx_axpby as ax
import texts
from mlx_axpby._commands.timed_run import COMMANDS, Run, timed_run
from mlx_axpby._info import on_gpu

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Workload:
    #: A shape of `architectures`, which gets random weights, or else a model to load.
    model: str
    data: str = "chats"
    bits: int | None = None
    batch: int = 4
    steps: int = 120
    #: Beside each baseline: at least this speed, in at most this memory.
    targets: dict[str, str] = field(default_factory=dict)
    #: Baselines that take many seconds for each step, and minutes to compile.
    too_slow: tuple[str, ...] = ()


ON_A_GPU = {
    "0.6b": Workload("0.6b", targets={"mlx-lm": "6x, 0.45x", "peft": "2x"}),
    "4b-4bit": Workload("4b", bits=4, targets={"mlx-lm": "4x, 0.4x"}),
    "gemma-1b": Workload("gemma-1b", targets={"mlx-lm": "3x, 0.3x"}),
    "qwen3.5-0.8b": Workload("qwen3.5-0.8b", too_slow=("mlx-lm",)),
    "30b-a3b-4bit": Workload("30b-a3b", bits=4, targets={"mlx-lm": "5x, 0.6x"}),
    "0.6b-short": Workload("0.6b", "short", batch=32),
    "0.6b-long": Workload("0.6b", "long"),
}
ON_A_CPU = {
    "smollm2": Workload(SMOLLM2, steps=20, targets={"peft": "1x"}),
    "smollm2-4bit": Workload(SMOLLM2, bits=4, steps=20),
    "smollm2-short": Workload(SMOLLM2, "short", batch=32, steps=20),
    "smollm2-long": Workload(SMOLLM2, "long", batch=2, steps=8),
}
WORKLOADS = ON_A_GPU | ON_A_CPU

SIDES = COMMANDS | {"peft": [str(Path(__file__).with_name("peft_run.py"))]}


def figures(run: Run) -> str:
    return f"{run.seconds:.1f} | {run.in_all:.0f} | {run.gib:.3g} | {run.last_loss}"


def model_for(workload: Workload, side: str, args: argparse.Namespace) -> str:
    """PyTorch's is never quantized. Another process makes it, so that this one holds no memory."""
    bits = None if side == "peft" else workload.bits
    folder = args.folder / f"{Path(workload.model).name}-{bits or 16}"
    if workload.model in architectures.SHAPES:
        if not folder.exists():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                process.submit(
                    architectures.save, workload.model, bits, args.tokenizer, folder
                ).result()
    elif not bits:
        return workload.model
    elif not folder.exists():
        flags = ["--hf-path", workload.model, "--mlx-path", folder, "-q", "--q-bits", str(bits)]
        subprocess.run([sys.executable, "-m", "mlx_lm", "convert", *flags], check=True)
    return str(folder)


def measure(workload: Workload, side: str, args: argparse.Namespace) -> Run:
    if not (data := args.folder / workload.data).exists():
        texts.write(workload.data, data)
    flags = {
        "--model": model_for(workload, side, args),
        "--data": data,
        "--adapter-path": args.folder / "adapters",
        "--num-layers": -1,
        "--batch-size": workload.batch,
        "--iters": args.steps or workload.steps,
    }
    masks = ["--mask-prompt"] * ("chats" in workload.data)
    return timed_run(
        [*SIDES[side], *(str(word) for pair in flags.items() for word in pair), *masks]
    )


def parse_arguments(scratch: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, usual = parser.add_argument, ["mlx-lm"] * on_gpu() + ["peft"] * bool(find_spec("peft"))
    add("--workloads", nargs="+", choices=WORKLOADS, default=ON_A_GPU if on_gpu() else ON_A_CPU)
    add(
        "--baselines",
        nargs="*",
        choices=["mlx-lm", "peft"],
        default=usual,
        help="on Linux's CPU, a step of mlx-lm takes minutes",
    )
    add("--steps", type=int, help="in place of each workload's")
    add("--tokenizer", default=SMOLLM2, help="for the models with random weights")
    add("--folder", type=Path, default=scratch, help="keep the models and the data here")
    return parser.parse_args()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        args = parse_arguments(Path(scratch))
        print(mx.device_info().get("device_name"), ax.info())
        print("| run | by | seconds | in all | GiB | last loss | our speed, memory | target |")
        print("|---|---|--:|--:|--:|--:|--:|--:|")
        for name in args.workloads:
            workload = WORKLOADS[name]
            ours = measure(workload, "ours", args)
            print(f"| {name} | ours | {figures(ours)} | | |", flush=True)
            for side in (each for each in args.baselines if each not in workload.too_slow):
                theirs = measure(workload, side, args)
                gain = f"{theirs.seconds / ours.seconds:.2f}x, {ours.gib / theirs.gib:.2f}x"
                print(
                    f"| | {side} | {figures(theirs)} | {gain} | {workload.targets.get(side, '')} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
