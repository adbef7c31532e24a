"""Models of Qwen3's architecture with random bfloat16 weights."""

import mlx.core as mx
import mlx.nn as nn
from mlx_lm.models import qwen3

SHAPES = {
    "0.6b": {
        "num_hidden_layers": 28,
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 151936,
    },
    "small": {
        "num_hidden_layers": 2,
        "hidden_size": 64,
        "intermediate_size": 192,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "vocab_size": 4096,
    },
}


def build(size: str, layers: int | None = None) -> nn.Module:
    args = qwen3.ModelArgs(
        model_type="qwen3",
        rms_norm_eps=1e-6,
        max_position_embeddings=40960,
        rope_theta=1e6,
        tie_word_embeddings=True,
        **SHAPES[size],
    )
    args.num_hidden_layers = layers or args.num_hidden_layers
    mx.random.seed(0)
    model = qwen3.Model(args)
    model.set_dtype(mx.bfloat16)
    return model
