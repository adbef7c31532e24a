"""The peak memory of each objective of docs/recipes.md, beside the same in plain MLX.

It is that of a compiled forward and backward pass with LoRA, weights included; for perplexity, of
the forward pass. Our models are patched. The teacher has the student's shape.
"""

import argparse

import mlx.core as mx
import mlx.nn as nn
from mlx_lm.tuner import linear_to_lora_layers

import architectures
import mlx_axpby as ax
import objectives
from mlx_axpby._info import on_gpu
from peaks import peak_of
from training_step import LORA, LORA_LAYERS


def peak_gib(name: str, ours: bool, args: argparse.Namespace) -> float:
    model = architectures.build(args.model).freeze()
    linear_to_lora_layers(model, LORA_LAYERS, LORA)
    teacher = architectures.build(args.model) if name == "distillation" else nn.Module()
    if ours:
        ax.patch(model)
        ax.patch(teacher.freeze())
    state = [model.state, teacher.state]
    mx.eval(state)
    objective = (objectives.documented() if ours else objectives.PLAIN)[name]
    shape = (args.batch, args.tokens)
    loss = objectives.on_a_batch(objective, model, teacher, shape, model.args.vocab_size)
    both = loss if name == "perplexity" else nn.value_and_grad(model, loss)
    compiled = mx.compile(both, inputs=state)
    return peak_of(lambda: mx.eval(compiled())) / 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", choices=architectures.SHAPES, default="0.6b" if on_gpu() else "small")
    add("--batch", type=int, default=4)
    add("--tokens", type=int, default=1024)
    args = parser.parse_args()
    print(mx.device_info().get("device_name"), ax.info())
    print("| recipe | plain MLX, GiB | ours | ratio |\n|---|--:|--:|--:|")
    for name in objectives.PLAIN:
        plain, ours = (peak_gib(name, side, args) for side in (False, True))
        print(f"| {name} | {plain:.3g} | {ours:.3g} | {ours / plain:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
