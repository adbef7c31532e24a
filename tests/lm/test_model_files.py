"""Some unlike models of mlx-lm. `python -m tools.lm.sweep` runs them all."""

import pytest

pytest.importorskip("mlx_lm")

from tools.lm import sweep

MODELS = {
    "llama": "scaled rope and a tied head",
    "qwen3": "norms of queries and keys",
    "gemma2": "soft caps",
    "gemma3_text": "sliding windows",
    "phi3": "fused projections",
    "afm7": "a LoRA layer of its own",
    "gpt2": "learned positions and biases",
    "cohere": "parallel blocks and scaled logits",
    "mixtral": "a mixture of experts",
    "dbrx": "experts that are called on single tokens",
    "deepseek_v2": "latent attention and YaRN",
    "mamba": "recurrent",
    "qwen3_5": "gated delta nets",
    "kimi_linear": "a gate for each channel",
}
#: By kind of swap, the models that have no such layer.
WITHOUT = {
    "attention": {"mamba"},
    "embedding": set(),
    "experts": MODELS.keys() - {"mixtral", "deepseek_v2", "qwen3_5", "kimi_linear"},
    "linear": set(),
    "lora": set(),
    "mlp": set(),
    "norm": set(),
    "recurrence": MODELS.keys() - {"mamba", "qwen3_5", "kimi_linear"},
    "rope": {"gpt2", "mamba", "kimi_linear"},
}


@pytest.mark.parametrize("name", MODELS)
def test_patched_agrees_with_stock(uncompiled, name):
    outcome = sweep.compare(name)
    assert (outcome.faults, outcome.blocker) == ([], None)
    assert outcome.swapped == [kind for kind, models in WITHOUT.items() if name not in models]
