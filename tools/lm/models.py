"""Tiny models of random weights from mlx-lm's model files."""

import copy
import importlib
from typing import Any

import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_map_with_path
from mlx_lm.models.switch_layers import SwitchLinear
from mlx_lm.tuner import linear_to_lora_layers

from tools.lm.configs import tiny_config


def build(name: str, dtype: mx.Dtype = mx.float32, seed: int = 0, **changes: Any) -> nn.Module:
    """The weights are bfloat16 values whatever the dtype, and none is left at zero or one."""
    module = importlib.import_module(f"mlx_lm.models.{name}")
    mx.random.seed(seed)
    config = copy.deepcopy(tiny_config(name)) | changes
    model = module.Model(module.ModelArgs.from_dict(config))
    nn.Module.__init__(model)  # recurrent_gemma leaves this out, and so cannot be frozen
    model.apply(lambda a: a + 0.02 * mx.random.normal(a.shape) if is_float(a) else a)
    model.set_dtype(mx.bfloat16)
    # On the CPU, MLX multiplies by dense experts in float32 alone.
    nn.quantize(model, 32, 8, class_predicate=lambda _, layer: isinstance(layer, SwitchLinear))
    model.set_dtype(dtype)
    return model


def is_float(a: mx.array) -> bool:
    return mx.issubdtype(a.dtype, mx.floating)


def add_adapters(model: nn.Module, trained: bool = True, **changes: Any) -> nn.Module:
    """As the `lora` command does. If `trained`, they have an effect from the start."""
    model.freeze()
    linear_to_lora_layers(model, -1, {"rank": 8, "scale": 20.0, "dropout": 0.0, **changes})

    def train(path: str, a: mx.array) -> mx.array:
        return 0.002 * mx.random.normal(a.shape) if trained and ".lora_b" in path else a

    return model.update(tree_map_with_path(train, model.trainable_parameters()))
