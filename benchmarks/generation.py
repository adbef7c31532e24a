"""Generation with a cache, by a model as it is beside the same model patched."""

import argparse

import mlx.core as mx
import mlx.nn as nn
from mlx_lm.generate import generate_step
from mlx_lm.tuner import linear_to_lora_layers

import architectures
import mlx_axpby as ax
from mlx_axpby._commands.timing import Runner, race
from mlx_axpby._info import on_gpu
from training_step import LORA, LORA_LAYERS

PROMPT = 32
#: A token is bound by the host, whose speed drifts. So the sides alternate in many short rounds.
RACES = 8


def generator(args: argparse.Namespace, adapters: bool, patched: bool) -> Runner:
    model = architectures.build(args.model).freeze()
    if args.bits:
        nn.quantize(model, 64, args.bits)
    if adapters:
        linear_to_lora_layers(model, LORA_LAYERS, LORA)
    if patched:
        ax.patch(model, skip=args.skip, unmeasured=True)
    mx.eval(model.eval().parameters())
    stream = mx.default_stream(mx.default_device())
    tokens = generate_step(mx.arange(PROMPT), model, max_tokens=-1, stream=stream)

    def run(calls: int) -> None:
        for _ in range(calls):
            next(tokens)
        mx.synchronize(stream)  # the generator is a token ahead

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "0.6b" if on_gpu() else "small"
    parser.add_argument("--model", choices=architectures.SHAPES, default=default)
    parser.add_argument("--bits", type=int, help="quantize it")
    parser.add_argument("--skip", nargs="+", default=[], metavar="KIND", help="for ax.patch")
    args = parser.parse_args()
    name = args.model + (f", {args.bits} bits" if args.bits else "")
    print(mx.device_info().get("device_name"), ax.info())
    print("| model | stock, ms a token | patched | speed |\n|---|--:|--:|--:|")
    for adapters in (False, True):
        runners = {"stock": generator(args, adapters, False), "ax": generator(args, adapters, True)}
        races = [race(runners, rounds=2) for _ in range(RACES)]
        stock, ours = (1e3 * min(times[side] for times in races) for side in runners)
        print(f"| {name}{', LoRA' * adapters} | {stock:.3g} | {ours:.3g} | {stock / ours:.2f}x |")


if __name__ == "__main__":
    main()
