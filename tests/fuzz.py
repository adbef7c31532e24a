"""Runs the fuzzers of graphs, of fused functions and of stacked transforms, seed after seed.

make fuzz ARGS="--seconds 1200"
"""

import argparse
import itertools
import time
from collections import Counter
from functools import partial

import numpy as np

from families.loss.chunked_records import CHUNKED
from fuzz_functions import check_function
from fuzz_graphs import check_graph
from fuzz_stacks import check_stack

FUZZERS = {
    "graphs": check_graph,
    "functions": check_function,
    "stacks": check_stack,
    "chunks": partial(check_stack, among=CHUNKED),
}


def fuzz(names, seeds):
    """How often each outcome came. A disagreement raises, and names its seed."""
    with np.errstate(all="ignore"):
        return Counter(
            f"{name}: {FUZZERS[name](seed) or 'agree'}" for seed in seeds for name in names
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", choices=FUZZERS)
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    seeds = itertools.takewhile(
        lambda _: time.monotonic() < deadline, itertools.count(args.first_seed)
    )
    for outcome, count in sorted(fuzz([args.only] if args.only else FUZZERS, seeds).items()):
        print(f"{count:8} {outcome}")
