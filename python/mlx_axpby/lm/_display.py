"""What a run shows: its lines, its progress bar and its plot. Only the first rank prints."""

import io
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from importlib.util import find_spec
from itertools import groupby
from typing import Any

from rich import progress
from rich.console import Console
from rich.text import Text

from mlx_axpby.lm._data.dataset import Dataset

#: Of the row that a dry run shows, and of each stretch in it.
SHOWN_CHARACTERS = 2000
#: The time left follows the speed over so many seconds, which must hold several slow steps.
SPEED_WINDOW = 600


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Ctrl-C ends a `tee` after the command at once. The run has yet to save."""
        self.quiet = True
        with suppress(OSError, ValueError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def rewards(means: dict[str, float]) -> str:
    """The end of a line of DPO."""
    if "margin" not in means:
        return ""
    return f"    margin {means['margin']:.3f}, accuracy {means['accuracy']:.1%}"


def _printable(text: str) -> str:
    """A row may hold a terminal's escape codes."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


class Display:
    def __init__(self, is_shown: bool) -> None:
        self.console = _Console(
            quiet=not is_shown,
            force_terminal=None if sys.stdout.isatty() else False,
            soft_wrap=True,
        )
        self.bars = progress.Progress(
            progress.TextColumn("{task.description:<5}"),
            progress.BarColumn(30),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=self.console,
            speed_estimate_period=SPEED_WINDOW,
            refresh_per_second=2,
            transient=True,
            disable=not (is_shown and self.console.is_terminal),
        )
        self.last_loss = math.inf

    def say(self, *parts: str | tuple[str, str]) -> None:
        """Each part is plain text, or that and a style. None is read as markup."""
        line = Text.assemble(*parts)
        encoding = self.console.encoding
        line.plain = line.plain.encode(encoding, "replace").decode(encoding)
        try:
            self.console.print(line)
        except OSError:  # the terminal has been closed
            self.console.on_broken_pipe()

    @contextmanager
    def bar(self, name: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
        """Gives the function that advances it."""
        is_outermost = not self.bars.tasks
        task = self.bars.add_task(name, total=total, completed=done)
        if is_outermost and not self.bars.disable:
            self.bars.start()
        try:
            yield lambda: self.bars.advance(task)
        finally:
            self.bars.remove_task(task)
            if is_outermost and not self.bars.disable:
                with suppress(OSError):
                    self.bars.stop()

    # These four lines have the form of mlx-lm's, which scripts read.

    def heading(self) -> None:
        self.say(("  iter   train_loss     tok/s     tokens", "bold"))

    def training(self, step: int, means: dict[str, float], speed: float, counted: int) -> None:
        loss = means["loss"]
        arrow, colour = ("▼", "green") if loss <= self.last_loss else ("▲", "yellow")
        self.last_loss = loss
        rest = f"    {speed:>5,.0f}    {counted / 1000:>5.1f}k{rewards(means)}"
        self.say(f"  {step:>4}    ", (f"{loss:>5.3f} {arrow}", f"bold {colour}"), rest)

    def validation(self, step: int, means: dict[str, float], seconds: float) -> None:
        rest = f" {means['loss']:>5.3f}    {seconds:.2f}s{rewards(means)}"
        self.say(f"  {step:>4}    ", ("val", "bold magenta"), rest)

    def saved(self, name: str) -> None:
        self.say(("  save", "bold green"), f"  {name}")

    def statistics(self, split: str, data: Dataset) -> None:
        noun = "rows" if data.sides == 1 else "pairs"
        counts = (
            f"{len(data):,} {noun}, {data.tokens.size:,} tokens, {data.counted.sum():,} counted"
        )
        changes = (
            f"{data.truncated:,} truncated to {data.longest:,} tokens, {data.dropped:,} dropped"
        )
        cause = (
            " for having no target" if data.sides == 1 else " for having sides that do not differ"
        )
        self.say(f"  {split}: {counts}; {changes}", cause * bool(data.dropped))
        for place in data.dropped_pairs:
            self.say(f"    {place}: the answers are the same in the first {data.longest:,} tokens")

    def example(self, data: Dataset, tokenizer: Any) -> None:
        self.say("The first row, with its counted tokens between [[ and ]]:")
        for side in range(data.sides):
            self._row(data, range(*data.starts[side : side + 2]), tokenizer)

    def _row(self, data: Dataset, places: range, tokenizer: Any) -> None:
        parts: list[str | tuple[str, str]] = []
        for counts, run in groupby(places, key=lambda i: data.counted[i]):
            text = _printable(tokenizer.decode([int(data.tokens[i]) for i in run]))
            if len(text) > SHOWN_CHARACTERS:
                text = f"{text[: SHOWN_CHARACTERS // 2]} ... {text[-SHOWN_CHARACTERS // 2 :]}"
            parts.append((f"[[{text}]]", "green") if counts else text)
        self.say(*parts)


def plot(metrics: list[dict[str, Any]]) -> bytes | None:
    """A PNG of the losses, if there are any and matplotlib is installed."""
    if not metrics or find_spec("matplotlib") is None:
        return None
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for key, label, style in [("loss", "training", ".-"), ("val_loss", "validation", "o--")]:
        if points := [(line["step"], line[key]) for line in metrics if key in line]:
            axes.plot(*zip(*points, strict=True), style, label=label)
    axes.set(xlabel="step", ylabel="loss")
    axes.legend()
    figure.savefig(image := io.BytesIO(), format="png")
    return image.getvalue()
