"""Whole runs of the `lora` command on real chat rows: mlx-lm's, ours, and PyTorch's with PEFT.

Each side has a process of its own. A run is timed from its first loss to its last, so loading and
the first step are left out.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import mlx.core as mx

import chats
import mlx_axpby as ax

SIDES = {
    "ours": ["-m", "mlx_axpby", "lora", "--train"],
    "mlx-lm": ["-m", "mlx_lm", "lora", "--train"],
    "peft": [str(Path(__file__).with_name("peft_run.py"))],
}
#: Our speed beside each on two cores, with SmolLM2-135M.
TARGETS = {"mlx-lm": 20, "peft": 1 / 1.3}
#: A report line: the step, the loss, and at its end the thousands of tokens so far.
REPORT = re.compile(r"\s*(\d+)\s+(\d+\.\d+)\s.*\s(\d+\.\d)k")
COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class Report:
    time: float
    loss: float


def run(side: str, flags: list[str]) -> list[Report]:
    command = [sys.executable, *SIDES[side], "--steps-per-report", "1", *flags]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        matches = filter(None, (REPORT.match(COLOUR.sub("", line)) for line in process.stdout))
        reports = [Report(time.perf_counter(), float(match[2])) for match in matches]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return reports


def seconds_a_step(reports: list[Report]) -> float:
    return (reports[-1].time - reports[0].time) / (len(reports) - 1)


def quantize(model: str, bits: int, folder: Path) -> str:
    flags = ["--hf-path", model, "--mlx-path", folder, "-q", "--q-bits", str(bits)]
    subprocess.run([sys.executable, "-m", "mlx_lm", "convert", *flags], check=True)
    return str(folder)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--bits", type=int, help="quantize it first; PyTorch keeps it in float32")
    add("--steps", type=int, default=20)
    add("--mlx-lm-steps", type=int, default=3, help="on a CPU each takes minutes")
    add("--characters", type=int, nargs=2, default=[200, 500], help="of a function: least, most")
    add("--baselines", nargs="*", choices=TARGETS, default=["mlx-lm", "peft"][: 1 + has_peft()])
    return parser.parse_args()


def has_peft() -> bool:
    return find_spec("peft") is not None


def main() -> None:
    args = parse_arguments()
    print(mx.device_info().get("device_name"), ax.info())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        chats.write(folder / "data", *args.characters, held_out=0)
        model = quantize(args.model, args.bits, folder / "model") if args.bits else args.model

        def reports_of(side: str) -> list[Report]:
            steps = args.mlx_lm_steps if side == "mlx-lm" else args.steps
            flags = ["--model", args.model if side == "peft" else model, "--iters", str(steps)]
            return run(side, [*flags, "--data", f"{folder}/data", "--adapter-path", scratch])

        ours = reports_of("ours")
        print("| beside | steps | its seconds a step | ours | our speed | target | last losses |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for side in args.baselines:
            theirs = reports_of(side)
            steps = min(len(theirs), len(ours))
            slow, fast = (seconds_a_step(reports[:steps]) for reports in (theirs, ours))
            print(
                f"| {side} | {steps} | {slow:.2f} | {fast:.2f} | {slow / fast:.2f}x "
                f"| {TARGETS[side]:.2g}x | {theirs[steps - 1].loss}, {ours[steps - 1].loss} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
