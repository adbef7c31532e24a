"""A compiled AdamW update, beside MLX's and PyTorch's fused one.

The leaves have the shapes of the 0.6B model's, or of its LoRA adapters. On the CPU the model has
fewer layers and a smaller vocabulary.
"""

import argparse
import importlib.util
from collections.abc import Callable
from functools import partial

import mlx.core as mx
import mlx.optimizers as optim

import mlx_axpby as ax
from mlx_axpby._commands.timing import Runner, race
from mlx_axpby._families._case import Shape, dtype_name
from mlx_axpby._info import on_gpu
from peaks import peak_of
from peers import repeat

WIDTH = 1024
#: Attention's four and the MLP's three, as (outputs, inputs).
PROJECTIONS = [
    (2048, WIDTH),
    *[(WIDTH, WIDTH)] * 2,
    (WIDTH, 2048),
    *[(3072, WIDTH)] * 2,
    (WIDTH, 3072),
]
NORMS = [(WIDTH,), (WIDTH,), (128,), (128,)]
LORA = [shape for rows, columns in PROJECTIONS * 16 for shape in [(columns, 8), (8, rows)]]


def model_shapes() -> list[Shape]:
    layers, vocabulary = (28, 151936) if on_gpu() else (2, 4096)
    return [(vocabulary, WIDTH), (WIDTH,), *(PROJECTIONS + NORMS) * layers]


def noise(shapes: list[Shape], dtype: mx.Dtype) -> dict[str, list[mx.array]]:
    return {"w": [mx.random.uniform(-0.1, 0.1, shape).astype(dtype) for shape in shapes]}


def mlx_step(ours: bool, clip: bool, parameters: dict, gradients: dict) -> Callable[[], None]:
    optimizer = (
        ax.optimizers.AdamW(1e-5, max_norm=1.0 if clip else None) if ours else optim.AdamW(1e-5)
    )
    optimizer.init(parameters)
    state = [parameters, optimizer.state]
    mx.eval(state, gradients)

    @partial(mx.compile, inputs=state, outputs=state)
    def update(gradients: dict) -> None:
        if clip and not ours:
            gradients = optim.clip_grad_norm(gradients, 1.0)[0]
        parameters.update(optimizer.apply_gradients(gradients, parameters))

    def step() -> None:
        update(gradients)
        mx.eval(state)

    return step


def torch_runner(shapes: list[Shape], dtype: mx.Dtype, clip: bool) -> Runner:
    import torch

    device = "cuda" if on_gpu() else "cpu"
    options = {"dtype": getattr(torch, dtype_name(dtype)), "device": device}
    parameters = [torch.randn(shape, **options) for shape in shapes]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    optimizer = torch.optim.AdamW(parameters, 1e-5, fused=True)

    def step() -> None:
        if clip:
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        getattr(torch, device).synchronize()

    return repeat(step)


def measure(name: str, shapes: list[Shape], dtype: mx.Dtype, clip: bool, target: str) -> None:
    gradients = noise(shapes, dtype)
    size = sum(a.nbytes for a in gradients["w"])
    ours = mlx_step(True, clip, noise(shapes, dtype), gradients)
    memory = peak_of(ours) / (4 * size)
    runners = {
        "ax": repeat(ours),
        "mlx": repeat(mlx_step(False, clip, noise(shapes, dtype), gradients)),
    }
    if importlib.util.find_spec("torch"):
        runners["torch"] = torch_runner(shapes, dtype, clip)
    seconds = race(runners, rounds=15)
    times = " | ".join(f"{1e3 * seconds.get(n, float('nan')):.3g}" for n in ("ax", "mlx", "torch"))
    speed = (7 + clip) * size / seconds["ax"] / 1e9
    what = f"{name}, {len(shapes)} of {dtype_name(dtype)}{', clipped' * clip}"
    print(f"| {what} | {times} | {target} | {speed:.3g} | {memory:.3f} |", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(mx.device_info().get("device_name"), ax.info())
    print(
        "| leaves | ours, ms | MLX | PyTorch | H100's target | GB/s | peak, beside what is held |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    measure("model", model_shapes(), mx.bfloat16, False, "5.5")
    measure("model", model_shapes(), mx.bfloat16, True, "6.5")
    measure("model", model_shapes(), mx.float32, False, "")
    measure("LoRA", LORA, mx.float32, False, "2")


if __name__ == "__main__":
    main()
