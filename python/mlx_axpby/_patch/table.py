"""Which function of ours stands in for which. The first swap that takes a function keeps it."""

from mlx_axpby._patch import (
    activations,
    attention,
    embedding,
    experts,
    layers,
    linear,
    lora,
    recurrence,
)
from mlx_axpby._patch.swap import Swap

KINDS = ("lora", "norm", "rope", "mlp", "embedding", "linear", "attention", "recurrence", "experts")

#: We have nothing for these, and the report says so.
SLOW = (
    Swap(
        kind="recurrence",
        replaces=(
            "mlx_lm.models.bailing_moe_linear.recurrent_gla",
            "mlx_lm.models.jamba.JambaMambaMixer.ssm_step",
            "mlx_lm.models.mamba.MambaBlock._process_sequence",
            "mlx_lm.models.recurrent_gemma.rnn_scan",
            "mlx_lm.models.rwkv7.Rwkv7TimeMixing._wkv7",
            "mlx_vlm.models.gated_delta.gated_delta_ops",
            "mlx_vlm.models.qwen3_5.gated_delta.gated_delta_ops",
        ),
        note="slow: it trains with a Python loop over tokens, and keeps the state of each",
    ),
)

SWAPS = (
    experts.LORA,
    *lora.SWAPS,
    embedding.SWAP,
    *activations.SWAPS,
    *layers.SWAPS,
    *linear.SWAPS,
    *attention.SWAPS,
    *recurrence.SWAPS,
    *experts.SWAPS,
    *SLOW,
)
