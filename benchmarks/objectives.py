"""The objectives of docs/recipes.md: as they are written there, and in plain MLX."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.nn as nn

PAGE = Path(__file__).parents[1] / "docs/recipes.md"
Objective = Callable[..., mx.array]


def documented() -> dict[str, Any]:
    """What the page's code defines."""
    scope: dict[str, Any] = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(code, scope)
    return scope


def log_softmax(model: nn.Module, tokens: mx.array, temperature: float = 1.0) -> mx.array:
    return nn.log_softmax(model(tokens[:, :-1]).astype(mx.float32) / temperature)


def at_next(log_p: mx.array, tokens: mx.array) -> mx.array:
    return mx.take_along_axis(log_p, tokens[:, 1:, None], -1)[..., 0]


def logprobs(model: nn.Module, tokens: mx.array) -> mx.array:
    """As mlx-lm's loss does, it makes no float32 logits."""
    return -nn.losses.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:]).astype(mx.float32)


def mean(values: mx.array, mask: mx.array) -> mx.array:
    return (values * mask).sum() / mask.sum()


def sft(model: nn.Module, tokens: mx.array, mask: mx.array) -> mx.array:
    return -mean(logprobs(model, tokens), mask)


def perplexity(model: nn.Module, tokens: mx.array, mask: mx.array) -> mx.array:
    return mx.exp(sft(model, tokens, mask))


def dpo(
    model: nn.Module, tokens: mx.array, mask: mx.array, reference_logprobs: mx.array
) -> mx.array:
    policy, reference = (
        (each * mask).sum(-1).reshape(2, -1)
        for each in (logprobs(model, tokens), reference_logprobs)
    )
    margin = (policy[0] - policy[1]) - (reference[0] - reference[1])
    return -nn.log_sigmoid(0.1 * margin).mean()


def grpo(
    model: nn.Module,
    tokens: mx.array,
    mask: mx.array,
    rewards: mx.array,
    old_logprobs: mx.array,
    reference_logprobs: mx.array,
) -> mx.array:
    log_p = log_softmax(model, tokens, 1.0)
    new, entropy = at_next(log_p, tokens), -(mx.exp(log_p) * log_p).sum(-1)
    advantages = (rewards[:, None] - rewards.mean()) / (rewards.std() + 1e-4)
    ratio = mx.exp(new - old_logprobs)
    clipped = mx.where(advantages > 0, mx.minimum(ratio, 1.2), mx.maximum(ratio, 0.8))
    penalty = mx.exp(reference_logprobs - new) - (reference_logprobs - new) - 1
    return mean(0.04 * penalty - clipped * advantages - 0.01 * entropy, mask)


def distillation(
    model: nn.Module, tokens: mx.array, mask: mx.array, teacher: nn.Module
) -> mx.array:
    log_q, log_p = (log_softmax(each, tokens, 2.0) for each in (model, teacher))
    return 4 * mean(nn.losses.kl_div_loss(log_q, mx.stop_gradient(log_p)), mask)


PLAIN: dict[str, Objective] = {f.__name__: f for f in (sft, dpo, grpo, distillation, perplexity)}


def on_a_batch(
    objective: Objective, model: nn.Module, teacher: nn.Module, shape: tuple[int, int], classes: int
) -> Callable[[], mx.array]:
    """With random values for the arguments that it names, the same at each call."""
    mx.random.seed(0)
    rows, positions = shape
    old, reference = mx.random.normal((2, *shape), scale=0.3) - mx.log(classes)
    batch = {
        "tokens": mx.random.randint(0, classes, (rows, positions + 1), mx.uint32),
        "mask": mx.arange(positions) >= mx.random.randint(0, positions // 2, (rows, 1)),
        "rewards": mx.random.normal((rows,)),
        "old_logprobs": old,
        "reference_logprobs": reference,
    }
    mx.eval(batch)
    known = batch | {"model": model, "teacher": teacher}
    names = inspect.signature(objective).parameters.keys() & known
    return partial(objective, **{name: known[name] for name in names})
