"""Times a `lora` command, ours or mlx-lm's, in a process of its own, by what it prints."""

import math
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from threading import Timer

WITH_ITS_PEAK = (
    "import mlx.core as mx, mlx_lm.lora; mlx_lm.lora.main(); "
    "print(f'a peak memory of {mx.get_peak_memory() / 1e9:.3g} GB')"
)
#: Python's arguments.
COMMANDS = {
    "ours": ["-m", "mlx_axpby", "lora", "--train"],
    "mlx-lm": ["-c", WITH_ITS_PEAK, "--train"],
}
#: A report line: the step, the loss, and at its end the thousands of tokens so far.
REPORT = re.compile(r"\s*\d+\s+(\d+\.\d+|nan|inf)\s.*\s\d+\.\dk")
PEAK = re.compile(r"a peak memory of (\S+) GB")
COLOUR = re.compile(r"\x1b\[[\d;]*m")


class RunError(Exception):
    """Why a run has no result."""


@dataclass(frozen=True)
class Run:
    #: From the first loss to the last.
    seconds: float
    #: Of the whole process.
    in_all: float
    gib: float
    last_loss: float
    lines: list[str]


def timed_run(arguments: list[str], most_seconds: float = 86_400) -> Run:
    command = [sys.executable, *arguments, "--steps-per-report", "1"]
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
    began = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", env=environment
    ) as process:
        (timer := Timer(most_seconds, process.kill)).start()
        try:
            lines = [
                (time.perf_counter(), COLOUR.sub("", each).rstrip())
                for each in process.stdout or ()
            ]
        finally:
            timer.cancel()
    in_all, texts = time.perf_counter() - began, [line for _, line in lines]
    reports = [(when, float(found[1])) for when, line in lines if (found := REPORT.match(line))]
    if process.returncode and in_all >= most_seconds:
        raise RunError(f"stopped after {most_seconds:.0f} s, at step {len(reports)}")
    if process.returncode or not reports:
        raise RunError(f"exit status {process.returncode}: {''.join(texts[-1:])}")
    peak = next((float(found[1]) for line in texts if (found := PEAK.search(line))), math.nan)
    return Run(reports[-1][0] - reports[0][0], in_all, peak * 1e9 / 2**30, reports[-1][1], texts)
