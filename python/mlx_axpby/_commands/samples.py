"""Small models of four kinds with random weights, and rows that they can learn from."""

import importlib
import json
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.utils import quantize_model
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

LAYERS, HEAD, BATCH = 4, 64, 4
#: Each is a token, whichever class transformers gives the tokenizer, and has one usual successor.
LETTERS = string.ascii_letters
END = len(LETTERS)


@dataclass(frozen=True)
class Size:
    width: int
    vocabulary: int
    #: Of a row's tokens. The longest has four times as many.
    median: int
    steps: int


def size_of(kind: str, width: int, steps: int) -> Size:
    """A hybrid's rows are short, or mlx-lm's loop over their tokens would take minutes."""
    return Size(width, 32 * width, min(width // 4, 32 if kind == "hybrid" else 128), steps)


def config_of(kind: str, size: Size) -> dict[str, Any]:
    heads = size.width // HEAD
    own: dict[str, dict[str, Any]] = {
        "dense": {"model_type": "qwen3"},
        "windowed": {
            "model_type": "gemma3_text",
            "sliding_window": size.median,
            "sliding_window_pattern": LAYERS,
        },
        "hybrid": {
            "model_type": "qwen3_5",
            **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], max(heads // 4, 1)),
            **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], HEAD),
        },
        "experts": {
            "model_type": "qwen3_moe",
            "num_experts": 16,
            "num_experts_per_tok": 4,
            "moe_intermediate_size": max(size.width // 2, 64),
            "decoder_sparse_step": 1,
            "mlp_only_layers": [],
            "norm_topk_prob": True,
        },
    }
    return own[kind] | {
        "num_hidden_layers": LAYERS,
        "hidden_size": size.width,
        "intermediate_size": 3 * size.width,
        "num_attention_heads": heads,
        "num_key_value_heads": max(heads // 2, 1),
        "head_dim": HEAD,
        "vocab_size": size.vocabulary,
        "tie_word_embeddings": False,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "max_position_embeddings": 4096,
    }


def save_model(kind: str, size: Size, folder: Path) -> None:
    """In bfloat16. Experts are in 4 bits, as people have them."""
    config = config_of(kind, size)
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    mx.random.seed(0)
    model = module.Model(module.ModelArgs.from_dict(config))
    model.set_dtype(mx.bfloat16)
    if kind == "experts":
        model, config = quantize_model(model, config, 64, 4)
    letters = Tokenizer(models.BPE({token: i for i, token in enumerate([*LETTERS, "<end>"])}, []))
    tokenizer: Any = PreTrainedTokenizerFast
    tokenizer(tokenizer_object=letters, eos_token="<end>").save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config))
    model.save_weights(str(folder / "model.safetensors"))


def rows_of(size: Size, count: int, seed: int) -> list[list[int]]:
    """Their lengths are spread like those of chats. The last token ends the text."""
    random = np.random.RandomState(seed)
    lengths = np.clip(random.lognormal(np.log(size.median), 0.6, count), 4, 4 * size.median)
    steps = (
        np.where(random.rand(int(n)) < 0.9, 1, random.randint(END, size=int(n))) for n in lengths
    )
    return [[*(np.cumsum(each) % END).tolist(), END] for each in steps]


def save_rows(rows: list[list[int]], path: Path) -> None:
    texts = ("".join(LETTERS[token] for token in row[:-1]) for row in rows)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
