"""What the commands share: the choice of ops, the machine's description, and progress."""

import argparse
import platform
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._families import cases, families
from mlx_axpby._families._case import Case

T = TypeVar("T")

#: Between two lines of progress in a file or a pipe.
QUIET_SECONDS = 10.0


def add_choice_of_ops(parser: argparse.ArgumentParser, default_device: str) -> None:
    parser.add_argument("--device", choices=["cpu", "gpu"], help=f"default: {default_device}")
    parser.add_argument("--families", nargs="+", choices=families(), default=families())
    parser.add_argument(
        "--only", type=_pattern, default="", metavar="REGEX", help="of the ops' names"
    )


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def has_gpu() -> bool:
    return mx.is_available(mx.Device(mx.gpu))


def chosen_cases(
    args: argparse.Namespace, variants: Callable[[Case], list[Case]]
) -> list[tuple[str, Case]]:
    """Each with its family. `variants` gives what the command runs of a case, if anything."""
    if args.device == "gpu" and not has_gpu():
        raise SystemExit("This build of MLX has no GPU.")
    known = [(f, each) for f in args.families for case in cases(f) for each in variants(case)]
    if chosen := [(family, case) for family, case in known if args.only.search(case.name)]:
        return chosen
    raise SystemExit(f"No op matches {args.only.pattern!r}: {', '.join(c.name for _, c in known)}")


def machine() -> dict[str, Any]:
    """The versions and the chips. It leaves out what would tell one machine from its like."""
    facts: dict[str, Any] = {
        **ax.info(),
        "python": platform.python_version(),
        "system": platform.platform(),
        "cpu": mx.device_info(mx.Device(mx.cpu)).get("device_name"),
    }
    if has_gpu():
        info = mx.device_info(mx.Device(mx.gpu))
        facts |= {"chip": info.get("device_name"), "architecture": info.get("architecture")}
    if facts["gpu"]:
        try:
            facts |= ax._ext._describe_gpu()
            if warning := ax._ext._load_gpu():
                facts["warning"] = warning
        except RuntimeError as error:  # the report matters most then
            facts["warning"] = str(error)
    return facts


def with_progress(items: Iterable[T], total: int, what: str) -> Iterator[T]:
    """Counts on stderr: in place on a terminal, and elsewhere now and then."""
    last = time.monotonic()
    for done, item in enumerate(items):
        if sys.stderr.isatty():
            print(f"\x1b[K{what}: {done} of {total}", end="\r", file=sys.stderr, flush=True)
        elif time.monotonic() - last >= QUIET_SECONDS:
            print(f"{what}: {done} of {total}", file=sys.stderr, flush=True)
            last = time.monotonic()
        yield item
    _erase_progress()


def say(line: str) -> None:
    """Prints a line of the report, over the progress if that is on the same terminal."""
    _erase_progress()
    print(line, flush=True)


def _erase_progress() -> None:
    if sys.stderr.isatty():
        print("\x1b[K", end="", file=sys.stderr, flush=True)
