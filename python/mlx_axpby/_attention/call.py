"""A checked call of attention."""

from dataclasses import dataclass

import mlx.core as mx


@dataclass(frozen=True)
class Scoring:
    """The options that are no arrays."""

    scale: float
    causal: bool
    #: None if it hides no key.
    window: int | None
    softcap: float | None


@dataclass(frozen=True)
class Call:
    q: mx.array  # [B, H, L, D]
    k: mx.array  # [B, G, S, D], of the same dtype
    v: mx.array  # [B, G, S, Dv], likewise
    scoring: Scoring
    mask: mx.array | None  # four axes that broadcast to [B, H, L, S]; bool, or to be added
    sinks: mx.array | None  # [H]

    @property
    def queries(self) -> int:
        return self.q.shape[2]

    @property
    def keys(self) -> int:
        return self.k.shape[2]

    @property
    def head_size(self) -> int:
        return max(self.q.shape[3], self.v.shape[3])
