"""A folder that mlx-lm loads."""

import json

import mlx.core as mx
from mlx.utils import tree_flatten


def save_tiny_model(folder, seed):
    from mlx_lm.models import llama
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = ["<end>", "The", "ferry", "to", "leaves", "at", ".", "Ash", "six", "Elm", "four"]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<end>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>").save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 100, "rms_norm_eps": 1e-5}
    config = {"model_type": "llama", "num_hidden_layers": 1, "num_attention_heads": 2, **sizes}
    (folder / "config.json").write_text(json.dumps(config))
    mx.random.seed(seed)
    weights = dict(tree_flatten(llama.Model(llama.ModelArgs(**config)).parameters()))
    mx.save_safetensors(folder / "model.safetensors", weights)
    return folder
