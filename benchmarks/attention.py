"""Both passes of attention at one length and at four times that: ours, MLX's and PyTorch's.

Memory is the peak beyond the inputs. MLX's op runs only at the first length, where its scores fit.
"""

import argparse
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import mlx.core as mx

import mlx_axpby as ax
from mlx_axpby._commands.timing import Runner, mlx_runner, race
from mlx_axpby._info import on_gpu
from peaks import peak_of

#: The heads of q, of k and v, the sizes of q's and of v's, and the options. Each is causal.
CASES: dict[str, tuple[int, int, int, int, dict[str, Any]]] = {
    "Qwen3": (16, 8, 128, 128, {}),
    "SmolLM2": (9, 3, 64, 64, {}),
    "no mask": (16, 8, 128, 128, {"mask": None}),
    "Gemma 3, global": (4, 1, 256, 256, {}),
    "Gemma 3, window of 512": (4, 1, 256, 256, {"window_size": 512}),
    "Gemma 2, soft cap": (8, 4, 256, 256, {"softcap": 50.0}),
    "gpt-oss, sinks": (64, 8, 64, 64, {"sinks": True}),
    "gpt-oss, sinks and window of 128": (64, 8, 64, 64, {"sinks": True, "window_size": 128}),
    "smaller values": (16, 16, 192, 128, {}),
    "half as many queries": (16, 8, 128, 128, {"queries": 0.5}),
}
GROWTH = 4


def prepare(name: str, length: int, dtype: mx.Dtype) -> tuple[list[mx.array], dict[str, Any]]:
    heads, groups, of_keys, of_values, given = CASES[name]
    options = {"scale": of_keys**-0.5, "mask": "causal"} | given
    queries = int(length * options.pop("queries", 1))
    shapes = [(queries, heads, of_keys), (length, groups, of_keys), (length, groups, of_values)]
    arrays = [mx.random.normal((1, *shape), dtype).swapaxes(1, 2) for shape in shapes]
    if options.get("sinks"):
        options["sinks"] = mx.zeros(heads, dtype)
    mx.eval(arrays, options)
    return arrays, options


def both_passes(op: Callable[..., mx.array], options: dict[str, Any]) -> Callable[..., Any]:
    return mx.compile(mx.grad(lambda *qkv: ax.sum(op(*qkv, **options), map=ax.square), (0, 1, 2)))


def torch_runner(arrays: list[mx.array], options: dict[str, Any]) -> Runner:
    import torch

    where = {"device": "cuda", "dtype": torch.bfloat16} if on_gpu() else {}
    qkv = [torch.randn(a.shape, requires_grad=True, **where) for a in arrays]
    keywords = {"is_causal": options["mask"] is not None, "enable_gqa": True}

    def run(calls: int) -> None:
        for _ in range(calls):
            result = torch.nn.functional.scaled_dot_product_attention(*qkv, **keywords)
            gradients = torch.autograd.grad(result.square().sum(), qkv)
        gradients[0].flatten()[0].item()

    return run


def measure(name: str, length: int, baselines: list[str]) -> tuple[dict[str, float], int]:
    arrays, options = prepare(name, length, mx.bfloat16 if on_gpu() else mx.float32)
    ours = both_passes(ax.scaled_dot_product_attention, options)
    runners = {"ours": mlx_runner(ours, arrays)}
    if "mlx" in baselines and "softcap" not in options:
        runners["mlx"] = mlx_runner(
            both_passes(mx.fast.scaled_dot_product_attention, options), arrays
        )
    if "torch" in baselines and CASES[name][4].keys() <= {"mask"}:
        runners["torch"] = torch_runner(arrays, options)
    seconds = race(runners, rounds=5)
    mx.synchronize()
    inputs = mx.get_active_memory()
    return seconds, peak_of(lambda: mx.eval(ours(*arrays))) - inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["mlx"] * on_gpu() + ["torch"] * (find_spec("torch") is not None)
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--baselines", nargs="*", choices=["mlx", "torch"], default=usual)
    args = parser.parse_args()
    print(mx.device_info().get("device_name"), ax.info())
    print(f"| {args.length} tokens | ms | MLX | PyTorch | MiB | {GROWTH}x as long: time | memory |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in args.cases:
        seconds, peak = measure(name, args.length, args.baselines)
        longer, larger = measure(name, GROWTH * args.length, [])
        times = [
            f"{1e3 * seconds[k]:.3g}" if k in seconds else "" for k in ("ours", "mlx", "torch")
        ]
        growth = f"{longer['ours'] / seconds['ours']:.1f}x | {larger / peak:.1f}x"
        print(f"| {name} | {' | '.join(times)} | {peak >> 20} | {growth} |", flush=True)


if __name__ == "__main__":
    main()
