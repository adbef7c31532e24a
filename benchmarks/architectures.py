"""Language models of real shapes, with random bfloat16 weights."""

import importlib
from typing import Any

import mlx.core as mx
import mlx.nn as nn

SIZES = [
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
]
LLAMA_ROPE = {"rope_type": "llama3", "factor": 32.0, "original_max_position_embeddings": 8192}


def config(model_type: str, *sizes: int, **more: Any) -> dict[str, Any]:
    usual = {"rms_norm_eps": 1e-6, "max_position_embeddings": 40960, "rope_theta": 1e6}
    named = dict(zip(SIZES, sizes, strict=True))
    return {"model_type": model_type, "tie_word_embeddings": True, **usual, **named, **more}


#: Qwen3-0.6B, Qwen3-4B, Llama-3.2-1B, Gemma-3-1B, and a Qwen3 for a CPU.
SHAPES = {
    "0.6b": config("qwen3", 28, 1024, 3072, 16, 8, 128, 151936),
    "4b": config("qwen3", 36, 2560, 9728, 32, 8, 128, 151936),
    "llama-1b": config("llama", 16, 2048, 8192, 32, 8, 64, 128256, rope_scaling=LLAMA_ROPE),
    "gemma-1b": config("gemma3_text", 26, 1152, 6912, 4, 1, 256, 262144),
    "small": config("qwen3", 2, 64, 192, 4, 2, 32, 4096),
}


def build(name: str, layers: int | None = None) -> nn.Module:
    module = importlib.import_module(f"mlx_lm.models.{SHAPES[name]['model_type']}")
    args = module.ModelArgs.from_dict(SHAPES[name] | ({SIZES[0]: layers} if layers else {}))
    mx.random.seed(0)
    model = module.Model(args)
    # As loading does, this drops the head of a model whose embedding is tied.
    model.sanitize({})
    model.set_dtype(mx.bfloat16)
    return model
