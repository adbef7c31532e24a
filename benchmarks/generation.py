"""Generation with a cache, by a model as it is beside the same model patched."""

import argparse

import mlx.core as mx
from mlx_lm.generate import generate_step
from mlx_lm.tuner import linear_to_lora_layers

import architectures
import mlx_axpby as ax
from mlx_axpby._commands.timing import Runner, race
from mlx_axpby._info import on_gpu
from training_step import LORA, LORA_LAYERS

PROMPT = 32
#: Tokens to a call.
TOKENS = 8


def generator(name: str, adapters: bool, patched: bool) -> Runner:
    model = architectures.build(name).freeze()
    if adapters:
        linear_to_lora_layers(model, LORA_LAYERS, LORA)
    if patched:
        ax.patch(model, unmeasured=True)
    mx.eval(model.eval().parameters())

    def run(calls: int) -> None:
        for _ in generate_step(mx.arange(PROMPT), model, max_tokens=calls * TOKENS):
            pass

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "0.6b" if on_gpu() else "small"
    parser.add_argument("--model", choices=architectures.SHAPES, default=default)
    name = parser.parse_args().model
    print(mx.device_info().get("device_name"), ax.info())
    print("| model | stock, ms a token | patched | speed |\n|---|--:|--:|--:|")
    for adapters in (False, True):
        runners = {"stock": generator(name, adapters, False), "ax": generator(name, adapters, True)}
        rounds = [race(runners) for _ in range(2)]  # a long turn is a rival's only one in a race
        stock, ours = (1e3 * min(times[side] for times in rounds) / TOKENS for side in runners)
        print(f"| {name}{', LoRA' * adapters} | {stock:.3g} | {ours:.3g} | {stock / ours:.2f}x |")


if __name__ == "__main__":
    main()
