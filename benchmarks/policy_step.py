"""A compiled AdamW step of a Qwen3-0.6B-shaped model with random bfloat16 weights, and its parts.

The loss is that of a policy gradient: log-probabilities with an entropy bonus. Gradients are
clipped. It is meant for a GPU with 24 GB or more, and needs the `lm` extra.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
from mlx.utils import tree_flatten, tree_map

import architectures
import mlx_axpby as ax
from mlx_axpby._commands.timing import mlx_runner, race

ENTROPY_BONUS = 0.01
ROUNDS = 3
STEPS = 8


def plain_logprobs(logits: mx.array, targets: mx.array) -> tuple[mx.array, mx.array]:
    wide = logits.astype(mx.float32)
    log_p = wide - mx.logsumexp(wide, -1, keepdims=True)
    chosen = mx.take_along_axis(log_p, targets[..., None], -1)[..., 0]
    return chosen, -(mx.exp(log_p) * log_p).sum(-1)


VERSIONS = {
    "mlx": (plain_logprobs, optim.clip_grad_norm),
    "ax": (partial(ax.logprobs, return_entropy=True), ax.clip_grad_norm),
}


def make_step(
    version: str, model: nn.Module, optimizer: optim.AdamW
) -> Callable[[mx.array], float]:
    logprobs, clip = VERSIONS[version]
    state = [model.state, optimizer.state]

    def loss(tokens: mx.array) -> mx.array:
        chosen, entropy = logprobs(model(tokens[:, :-1]), tokens[:, 1:])
        return -(chosen + ENTROPY_BONUS * entropy).mean()

    @partial(mx.compile, inputs=state, outputs=state)
    def compiled(tokens: mx.array) -> mx.array:
        value, grads = nn.value_and_grad(model, loss)(tokens)
        optimizer.update(model, clip(grads, 1.0)[0])
        return value

    def step(tokens: mx.array) -> float:
        value = compiled(tokens)
        mx.eval(value, state)
        return value.item()

    return step


def time_steps(model: nn.Module, tokens: mx.array) -> None:
    """The versions alternate on one model. MLX's peak counts our memory too."""
    optimizer = optim.AdamW(1e-5)
    optimizer.init(model.trainable_parameters())
    steps = {version: make_step(version, model, optimizer) for version in VERSIONS}
    seconds, peaks = dict.fromkeys(steps, float("inf")), dict.fromkeys(steps, 0)
    for _ in range(ROUNDS):
        for version, step in steps.items():
            step(tokens)
            mx.reset_peak_memory()
            start = time.perf_counter()
            losses = [step(tokens) for _ in range(STEPS)]
            seconds[version] = min(seconds[version], (time.perf_counter() - start) / STEPS)
            peaks[version] = max(peaks[version], mx.get_peak_memory())
            print(f"  {version}: loss {losses[0]:.3f} to {losses[-1]:.3f}", flush=True)
    for version in steps:
        print(f"step, {version}: {1e3 * seconds[version]:.1f} ms, {peaks[version] / 2**30:.1f} GiB")
    print(
        f"{seconds['mlx'] / seconds['ax']:.2f}x the speed "
        f"in {peaks['ax'] / peaks['mlx']:.2f}x the memory"
    )


def time_clipping(model: nn.Module) -> None:
    """Of the layers' gradients, with calls queued."""
    grads = tree_map(lambda a: a + 1, model.parameters()["model"]["layers"])
    mx.eval(grads)
    leaves = [a for _, a in tree_flatten(grads)]

    clips = {"ax": ax.clip_grad_norm, "mlx": optim.clip_grad_norm}
    clips["mx.compile"] = mx.compile(optim.clip_grad_norm)
    times = race(
        {name: mlx_runner(partial(clip, grads, 1.0), []) for name, clip in clips.items()}, 20
    )
    print(f"clipping {len(leaves)} leaves, {sum(a.nbytes for a in leaves) / 1e9:.2f} GB:", end=" ")
    print(", ".join(f"{name} {1e3 * t:.2f} ms" for name, t in times.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=28)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--clipping-only", action="store_true")
    args = parser.parse_args()
    model = architectures.build("0.6b", args.layers)
    tokens = mx.random.randint(0, model.args.vocab_size, (args.batch, args.tokens + 1))
    mx.eval(model.parameters(), tokens)
    print(mx.device_info().get("device_name"), ax.info())
    time_clipping(model)
    if not args.clipping_only:
        time_steps(model, tokens)


if __name__ == "__main__":
    main()
