"""Both passes of one layer of experts with LoRA adapters, stock and patched.

The tokens' weights and their sum are included. Memory is the peak beyond the inputs.
"""

import argparse
import timeit
from typing import Any

import mlx.core as mx
import mlx.nn as nn
from mlx_lm.models.switch_layers import SwitchGLU
from mlx_lm.tuner.lora import LoRASwitchLinear

import mlx_axpby as ax
from peaks import peak_of


def measure(args: argparse.Namespace, bits: int | None, patched: bool) -> tuple[float, int]:
    layer = SwitchGLU(args.width, args.hidden, args.experts)
    layer.set_dtype(mx.bfloat16)
    if bits:
        nn.quantize(layer, 64, bits)
    for name in ("up_proj", "gate_proj", "down_proj"):
        layer[name] = LoRASwitchLinear.from_base(layer[name].freeze())
    if patched:
        ax.patch(layer)
    indices = mx.argsort(mx.random.uniform(shape=(args.tokens, args.experts)))[:, : args.choices]
    x = mx.random.normal((args.tokens, args.width), mx.bfloat16)
    inputs = layer.trainable_parameters(), x, mx.full(indices.shape, 1 / args.choices, x.dtype)
    mx.eval(inputs, indices, layer.parameters())

    def loss(adapters: Any, x: mx.array, weights: mx.array) -> mx.array:
        y = (layer.update(adapters)(x, indices) * weights[..., None]).sum(axis=-2)
        return ax.sum(y, map=ax.square)

    step = mx.compile(mx.grad(loss, (0, 1, 2)))
    before = mx.get_active_memory()
    peak = peak_of(lambda: mx.eval(step(*inputs))) - before
    return min(timeit.repeat(lambda: mx.eval(step(*inputs)), number=1, repeat=args.repeats)), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"tokens": 1024, "experts": 32, "choices": 4, "width": 1024, "hidden": 384}
    for name, default in (sizes | {"repeats": 3}).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    print(mx.device_info().get("device_name"), ax.info())
    print("| experts | by | seconds | MiB |\n|---|---|--:|--:|")
    for bits in (4, None):
        for name in ("mlx-lm", "ours"):
            try:
                seconds, peak = measure(args, bits, name == "ours")
                figures = f"{seconds:.3g} | {peak >> 20}"
            except RuntimeError as error:  # MLX's CPU has no bfloat16 experts
                figures = f"{error} |"
            print(f"| {f'{bits} bits' if bits else 'bfloat16'} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
