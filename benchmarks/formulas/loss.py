"""Each computes in float32, as ours does, in the library's own fused ops where it has them."""

from typing import Any

from formulas import Formula


def formulas(library: str) -> dict[str, Formula]:
    if library == "numpy":
        return {}
    if library == "torch":
        import torch

        def log_softmax(x: Any) -> Any:
            return x.log_softmax(-1, dtype=torch.float32)

        def pick(log_p: Any, targets: Any) -> Any:
            return log_p.gather(-1, targets[:, None])[:, 0]

        exp, log = torch.exp, torch.log
    else:
        import jax
        import jax.numpy as jnp

        def log_softmax(x: Any) -> Any:
            return jax.nn.log_softmax(x.astype(jnp.float32))

        def pick(log_p: Any, targets: Any) -> Any:
            return jnp.take_along_axis(log_p, targets[:, None], -1)[:, 0]

        exp, log = jnp.exp, jnp.log

    def entropy(log_p: Any) -> Any:
        return -(exp(log_p) * log_p).sum(-1)

    def js_div(x: Any, y: Any) -> Any:
        log_p, log_q = log_softmax(x), log_softmax(y)
        p, q = 0.75 * exp(log_p), 0.25 * exp(log_q)
        log_m = log(p + q)
        return (q * (log_q - log_m) + p * (log_p - log_m)).sum(-1)

    def cross_entropy(x: Any, targets: Any) -> Any:
        return -pick(log_softmax(x), targets)

    return {
        "logprobs": lambda x, t: pick(log_softmax(x), t),
        "logprobs+entropy": lambda x, t: pick(log_p := log_softmax(x), t) - entropy(log_p),
        "entropy": lambda x: entropy(log_softmax(x)),
        "kl_div": lambda x, y: (exp(log_q := log_softmax(y)) * (log_q - log_softmax(x))).sum(-1),
        "js_div": js_div,
        **{f"cross_entropy{n}": cross_entropy for n in ("", "/2", "/1000", "/50257")},
    }
