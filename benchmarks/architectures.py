"""Language models of real shapes, with random bfloat16 weights."""

import importlib
import json
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.nn as nn
from mlx_lm.utils import load_tokenizer, quantize_model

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


QWEN3_MOE = {
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "norm_topk_prob": True,
    "tie_word_embeddings": False,
}
FEW_EXPERTS = {"num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 256}
QWEN3_5 = {
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
LFM2 = {
    "norm_eps": 1e-5,
    "conv_bias": False,
    "conv_L_cache": 3,
    "block_dim": 2048,
    "block_multiple_of": 256,
    "block_ffn_dim_multiplier": 1.0,
    "block_auto_adjust_ff_dim": False,
    "full_attn_idxs": [2, 5, 8, 10, 12, 14],
}
GRANITE_HYBRID = {
    "layer_types": ["attention" if i % 10 == 5 else "mamba" for i in range(40)],
    "attention_bias": False,
    "embedding_multiplier": 12,
    "attention_multiplier": 1 / 128,
    "logits_scaling": 6,
    "residual_multiplier": 0.22,
    "position_embedding_type": "nope",
    "mamba_n_heads": 48,
    "mamba_d_head": 64,
    "mamba_d_state": 128,
    "mamba_d_conv": 4,
    "mamba_n_groups": 1,
    "mamba_conv_bias": True,
}
GPT_OSS = {"num_local_experts": 32, "num_experts_per_tok": 4, "sliding_window": 128}

#: Qwen3-0.6B, Qwen3-4B, Llama-3.2-1B, Gemma-3-1B, Qwen3.5-0.8B, LFM2-1.2B, Granite-4.0-H-1B, 8
#: layers of Qwen3-30B-A3B, 4 of gpt-oss-20b, and two for a CPU.
SHAPES = {
    "0.6b": config("qwen3", 28, 1024, 3072, 16, 8, 128, 151936),
    "4b": config("qwen3", 36, 2560, 9728, 32, 8, 128, 151936),
    "llama-1b": config("llama", 16, 2048, 8192, 32, 8, 64, 128256, rope_scaling=LLAMA_ROPE),
    "gemma-1b": config("gemma3_text", 26, 1152, 6912, 4, 1, 256, 262144),
    "qwen3.5-0.8b": config("qwen3_5", 24, 1024, 3584, 8, 2, 256, 248320, **QWEN3_5),
    "lfm2-1.2b": config("lfm2", 16, 2048, 8192, 32, 8, 64, 65536, **LFM2),
    "granite-h-1b": config(
        "granitemoehybrid", 40, 1536, 4096, 12, 4, 128, 100352, **GRANITE_HYBRID
    ),
    "30b-a3b": config("qwen3_moe", 8, 2048, 6144, 32, 4, 128, 151936, **QWEN3_MOE),
    "gpt-oss": config("gpt_oss", 4, 2880, 2880, 64, 8, 64, 201088, **GPT_OSS),
    "small": config("qwen3", 2, 64, 192, 4, 2, 32, 4096),
    "small-moe": config("qwen3_moe", 2, 512, 1024, 4, 2, 64, 4096, **QWEN3_MOE | FEW_EXPERTS),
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


def save(name: str, bits: int | None, tokenizer: str, folder: Path) -> None:
    """As mlx-lm and transformers load it."""
    model, settings = build(name), SHAPES[name]
    if bits:
        model, settings = quantize_model(model, settings, 64, bits)
    load_tokenizer(tokenizer).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(settings))
    model.save_weights(str(folder / "model.safetensors"))
