"""`ax.patch` and `ax.unpatch`."""

import copy
import dataclasses
import functools
import pickle
import pkgutil
from importlib.util import find_spec

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest
from mlx.utils import tree_flatten

import mlx_axpby as ax
from arrays import assert_identical, name_of, to_numpy
from families.loss.heads import primitives
from memory import peak_bytes_of
from mlx_axpby import _patch
from mlx_axpby._patch import embedding, lora
from mlx_axpby._patch.swap import known_as

pytest.importorskip("mlx_lm")

from mlx_lm.tuner import trainer
from mlx_lm.tuner.dora import DoRALinear
from mlx_lm.tuner.lora import LoRALinear

from tools.lm import models

pytestmark = pytest.mark.usefixtures("uncompiled")

TOKENS = mx.array([[5, 1, 5, 9, 2, 5, 30, 8]])
LENGTHS = mx.array([[0, 8]])


def adapted(dtype=mx.bfloat16, **changes):
    """A model with a layer of each kind."""
    model = models.add_adapters(models.build("qwen3", dtype), **changes)
    model.model.embed_tokens.unfreeze()
    return model


def lora_layer(dtype=mx.bfloat16, cls=LoRALinear, inputs=64, outputs=32, **keywords):
    mx.random.seed(0)
    layer = cls(inputs, outputs, **keywords)
    layer.linear.freeze().set_dtype(dtype)
    layer.lora_b = 0.02 * mx.random.normal(layer.lora_b.shape)
    return layer


def classes(model):
    return [type(layer) for layer in model.modules()]


def loss_and_gradients(model):
    (mean, _), gradients = nn.value_and_grad(model, ax.lm.loss)(model, TOKENS, LENGTHS)
    return [mean, *(a for _, a in tree_flatten(gradients))]


def assert_close(results, expected, allowed):
    for a, b in zip(results, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert np.linalg.norm(to_numpy(a) - to_numpy(b)) <= allowed * np.linalg.norm(to_numpy(b))


def test_the_report():
    model = adapted()
    block = model.layers[0]
    block.mlp.up_proj = DoRALinear.from_base(block.mlp.up_proj.linear)
    report = ax.patch(model, skip=["embedding", "norm", "rope", "mlp", "linear", "attention"])
    assert (list(report.swapped), len(report.swapped["lora"])) == (["lora"], 13)
    assert report.swapped["lora"][0] == "model.layers.0.self_attn.q_proj"
    norms = [path for path in report.left if path.endswith(("tokens", "norm"))]
    assert norms[:2] == ["model.embed_tokens", "model.layers.0.self_attn.q_norm"]
    assert str(report).splitlines() == [
        "mlx-axpby",
        "  attention: left 3 layers: skipped",
        "  embedding: left model.embed_tokens: skipped",
        "  linear: left 16 layers: skipped",
        "  lora: swapped 13 layers: bfloat16 matmuls with float32 sums, not float32 matmuls "
        '(skip "lora" for those)',
        "  lora: left model.layers.0.mlp.up_proj: mlx_lm.tuner.dora.DoRALinear runs code "
        "that we do not know",
        "  mlp: left 2 layers: skipped",
        "  norm: left 9 layers: skipped",
        "  rope: left 2 layers: skipped",
    ]
    assert "no layer" in str(ax.patch(nn.ReLU()))


def test_only_that_model_changes_and_unpatch_undoes_it(backend):
    model, other = adapted(), adapted()
    before, logits = classes(model), model(TOKENS)
    parameters, trained = tree_flatten(model.parameters()), model.trainable_parameters()
    calls = [cls.__call__ for cls in before]

    report = ax.patch(model, unmeasured=True)
    assert sorted(report.swapped.keys() - {"linear"}) == [
        "attention",
        "embedding",
        "lora",
        "mlp",
        "norm",
        "rope",
    ]
    assert not mx.array_equal(model(TOKENS), logits)
    assert_identical(other(TOKENS), logits)
    assert [cls.__call__ for cls in before] == calls
    assert all(map(isinstance, model.modules(), before))
    for (name, a), (same, b) in zip(parameters, tree_flatten(model.parameters()), strict=True):
        assert (name, id(a)) == (same, id(b))
    assert model.trainable_parameters() == trained

    patched = classes(model)
    assert (ax.patch(model), classes(model)) == (report, patched)
    for _ in range(2):
        ax.unpatch(model)
        assert classes(model) == before
        assert_identical(model(TOKENS), logits)


def test_a_second_call_takes_new_layers():
    model = models.build("qwen3")
    assert sorted(ax.patch(model).swapped) == [
        "attention",
        "embedding",
        "linear",
        "mlp",
        "norm",
        "rope",
    ]
    assert len(ax.patch(models.add_adapters(model)).swapped["lora"]) == 14


def test_a_shared_layer_counts_once():
    layer = lora_layer()
    assert ax.patch(nn.Sequential(layer, layer)).swapped["lora"] == ["layers.0"]


def test_the_random_state_is_untouched():
    model = adapted(dropout=0.5)
    mx.random.seed(1)
    expected = mx.random.uniform()
    mx.random.seed(1)
    ax.patch(model)
    assert_identical(mx.random.uniform(), expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
def test_a_copy_is_patched_too(duplicate):
    model = adapted()
    before = classes(model)
    ax.patch(model)
    twin = duplicate(model)
    assert classes(twin) == classes(model)
    assert_close(loss_and_gradients(twin), loss_and_gradients(model), 0)
    ax.unpatch(twin)
    assert classes(twin) == before != classes(model)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=name_of)
@pytest.mark.parametrize("quantized", [None, "affine", "mxfp4"])
@pytest.mark.parametrize("shape", [(64,), (7, 64), (2, 16, 64), (2, 3, 1, 64)])
def test_lora_with_the_same_dropout(backend, dtype, quantized, shape):
    layer = lora_layer(dtype, outputs=128, dropout=0.25, bias=True)
    if quantized and np.prod(shape[:-1]) < 8 and backend == "gpu" and mx.cuda.is_available():
        pytest.skip("MLX's own quantized layer fails, or has a wrong gradient, for so few rows")
    if quantized:
        # Several groups to a row, as in any model. For one, MLX has a kernel of its own on an H100,
        # and results can be garbage.
        layer.linear = layer.linear.to_quantized(group_size=32, bits=4, mode=quantized)
    x = mx.random.normal(shape).astype(dtype)

    def run():
        def call(x, a, b):
            return layer.update({"lora_a": a, "lora_b": b})(x)

        mx.random.seed(1)
        (y,), gradients = mx.vjp(call, [x, layer.lora_a, layer.lora_b], [mx.tile(x, 2)])
        return [y, *gradients]

    stock = run()
    assert ax.patch(layer).swapped["lora"] == [""]
    assert_close(run(), stock, 2e-2 if dtype == mx.bfloat16 else 1e-5 if backend == "cpu" else 2e-3)


def test_lora_follows_the_shapes_of_shapeless_compilation(backend):
    layer = lora_layer(mx.float32)
    inputs = [mx.random.normal(shape) for shape in [(2, 3, 64), (4, 5, 64)]]
    stock = [layer(x) for x in inputs]
    mx.eval(stock)
    assert ax.patch(layer).swapped["lora"] == [""]
    mx.enable_compile()
    compiled = mx.compile(layer.__call__, shapeless=True)
    assert_close([compiled(x) for x in inputs], stock, 1e-5 if backend == "cpu" else 2e-3)


def test_lora_holds_no_float32_copy():
    layer, x = lora_layer(inputs=512), mx.ones((4, 256, 512), mx.bfloat16)
    mx.eval(x, layer.parameters())
    step = nn.value_and_grad(layer, lambda: layer(x).sum())
    assert peak_bytes_of(step) > 2 * x.nbytes
    ax.patch(layer)
    assert peak_bytes_of(step) < x.nbytes / 2


def test_float16_keeps_float32_matmuls():
    assert "float32 matmuls" in ax.patch(lora_layer(mx.float16)).left[""]
    # Nor do they change in a model that becomes float16 afterwards.
    layer = lora_layer()
    ax.patch(layer)
    layer.linear.apply(lambda a: mx.zeros(a.shape, mx.float16))
    layer.lora_a, layer.lora_b = mx.ones((64, 8)), mx.full((8, 32), 2.0**-30)
    assert (layer(mx.full((1, 64), 2.0**14, mx.float16)) == 20 * 2.0**-7).all()


def test_the_embedding_adds_repeated_rows_in_float32(backend):
    layer = nn.Embedding(5, 8)
    layer.set_dtype(mx.bfloat16)
    table = layer.weight
    ax.patch(layer, unmeasured=True)
    for index in [TOKENS % 5, mx.array(-1), mx.zeros((0, 3), mx.uint8), 2, slice(1, 3), [4, 0]]:
        assert_identical(layer(index), table[index])
    _, gradients = nn.value_and_grad(layer, lambda: layer(mx.full((4, 256), 3)).sum())()
    assert gradients["weight"][:, 0].tolist() == [0, 0, 0, 1024, 0]


def test_a_table_that_is_not_trained_is_left():
    for layer in [nn.Embedding(4, 64).freeze(), nn.QuantizedEmbedding(4, 64)]:
        assert ax.patch(layer).left == {"": "the table is frozen"}


def test_a_subclass_is_its_parent_only_with_its_call():
    class Named(LoRALinear):
        pass

    class Doubled(LoRALinear):
        def __call__(self, x):
            return 2 * super().__call__(x)

    class Scaled(nn.Embedding):
        def __call__(self, x):
            return 2 * super().__call__(x)

    model = nn.Sequential(lora_layer(cls=Named), lora_layer(cls=Doubled), Scaled(4, 4))
    report = ax.patch(model)
    assert report.swapped["lora"] == ["layers.0"]
    assert list(report.left) == ["layers.1", "layers.2"]
    ax.unpatch(model)
    assert list(map(type, model.layers)) == [Named, Doubled, Scaled]


def test_a_base_layer_or_a_dropout_that_mixes_rows_gets_them_as_they_were():
    class Centred(nn.Linear):
        def __call__(self, x):
            return super().__call__(x - x.mean(1, keepdims=True))

    layer, x = lora_layer(mx.float32), mx.random.normal((2, 3, 64))
    layer.linear, layer.dropout = Centred(64, 32), lambda x: x.cumsum(1)
    stock = layer(x)
    assert ax.patch(layer).swapped["lora"] == [""]
    assert_close([layer(x)], [stock], 1e-5)


def test_a_hook_on_a_patched_class_sees_every_call(monkeypatch):
    """As mlx-lm-lora's quantization-aware training has it, before or after `patch`."""
    for patched_first in (True, False):
        layer, x = lora_layer(mx.float32), mx.random.normal((2, 3, 64))
        expected = layer(x) + 1
        if patched_first:
            ax.patch(layer)
        cls = type(layer.linear)
        with monkeypatch.context() as hooks:
            hooks.setattr(cls, "__call__", lambda self, x, call=cls.__call__: call(self, x) + 1)
            assert ax.patch(layer).swapped["lora"] == [""]
            assert_close([layer(x)], [expected], 1e-5)


def test_a_replaced_call_is_left(monkeypatch):
    call = LoRALinear.__call__
    monkeypatch.setattr(LoRALinear, "__call__", functools.wraps(call)(lambda s, x: 2 * call(s, x)))
    assert "code that we do not know" in ax.patch(lora_layer()).left[""]


@pytest.mark.parametrize("patched_first", [True, False])
@pytest.mark.parametrize("checkpointed", ["block", "swapped layer"])
def test_checkpointing_in_either_order(monkeypatch, patched_first, checkpointed):
    model = adapted(mx.float32)
    expected = loss_and_gradients(model)
    block = model.layers[0]
    layer, count = (block, 2) if checkpointed == "block" else (block.mlp.up_proj, 14)
    if patched_first:
        ax.patch(model)
    monkeypatch.setattr(type(layer), "__call__", type(layer).__call__)  # so that it is restored
    trainer.grad_checkpoint(layer)
    report = ax.patch(model)
    assert ("lora" in report.swapped) == (patched_first or checkpointed == "block")

    checkpoints, checkpoint = [], mx.checkpoint
    monkeypatch.setattr(mx, "checkpoint", lambda f: checkpoints.append(f) or checkpoint(f))
    assert_close(loss_and_gradients(model), expected, 1e-5)
    assert len(checkpoints) == count


def test_metal_gets_only_what_moves_fewer_bytes(as_on_metal):
    model = adapted()
    report = ax.patch(model)
    assert sorted(report.swapped) == ["attention", "lora", "mlp", "norm"]
    assert "Metal" in report.left["model.embed_tokens"]
    assert not ax.patch(model, unmeasured=True).left


def test_the_gradients_of_a_shared_input_meet_in_one_sum():
    layers = nn.Sequential(*(lora_layer(mx.float32, inputs=8) for _ in range(3)))
    ax.patch(layers)
    mx.eval(layers.parameters())
    mx.enable_compile()
    slope = mx.compile(mx.grad(lambda x: sum(f(x).sum() for f in layers.layers)))
    sums = [name for name in primitives(slope(mx.ones((2, 3, 8)))).elements() if "Add" in name]
    assert sums == ["Compiled" + 5 * "Add"]


def no_kernel(ours, layer, x):
    raise RuntimeError("no kernel")


FAULTS = {
    "value": lambda ours, layer, x: ours(layer, x) * 1.1,
    "gradient": lambda ours, layer, x: ours(layer, mx.stop_gradient(x)),
    "dtype": lambda ours, layer, x: ours(layer, x).astype(mx.float32),
    "no adapter": lambda ours, layer, x: layer.linear(x),
    "NaN": lambda ours, layer, x: ours(layer, x) * mx.nan,
    "no kernel": no_kernel,
}
LORA = lora.SWAPS[0]


def use_for_lora(monkeypatch, **changes):
    monkeypatch.setattr(_patch, "SWAPS", (dataclasses.replace(LORA, **changes), embedding.SWAP))


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_swap_that_disagrees_is_left_with_one_warning(monkeypatch, fault):
    use_for_lora(monkeypatch, make=lambda theirs: functools.partial(fault, LORA.make(theirs)))
    model = adapted(trained=False)
    with pytest.warns(RuntimeWarning, match=r"^\[patch\] LoRALinear is left") as warnings:
        report = ax.patch(model)
    assert [warning.filename for warning in warnings] == [__file__]
    assert (list(report.swapped), len(report.left)) == (["embedding"], 14)
    assert type(model.layers[0].mlp.up_proj) is LoRALinear


def test_a_failure_while_deciding_changes_nothing(monkeypatch):
    model = adapted()
    before = classes(model)

    def objection(layer):
        if layer is model.layers[1].mlp.up_proj:
            raise KeyboardInterrupt

    use_for_lora(monkeypatch, objection=objection)
    with pytest.raises(KeyboardInterrupt):
        ax.patch(model)
    assert classes(model) == before


@pytest.mark.parametrize(
    ("name", "path", "reason"),
    [
        ("mamba", "backbone.layers.0.mixer", "loop over tokens"),
        ("rwkv7", "model.layers.0.attn", "loop over tokens"),
    ],
)
def test_what_is_slow_and_left_is_named(name, path, reason):
    assert reason in ax.patch(models.build(name)).left[path]


def test_every_name_in_the_table_is_a_function_of_the_installed_packages():
    for name in (name for swap in _patch.SWAPS for name in swap.replaces):
        if find_spec(name.partition(".")[0]):
            assert known_as(pkgutil.resolve_name(name)) == name


def test_patching_one_model_leaves_another_as_it_is():
    """All of mlx-lm's experts share one activation, which is a default argument."""
    one, other = models.build("mixtral"), models.build("mixtral")
    before = classes(other)
    ax.patch(one)
    assert classes(other) == before
    patched = classes(one)
    ax.patch(other)
    ax.unpatch(other)
    assert classes(one) == patched


def test_a_failure_while_swapping_changes_nothing():
    class Sealed(LoRALinear):
        def __setattr__(self, name, value):
            if name == "__class__":
                raise AttributeError("sealed")
            super().__setattr__(name, value)

    model = nn.Sequential(lora_layer(), lora_layer(cls=Sealed), lora_layer())
    before = classes(model)
    with pytest.raises(AttributeError, match="sealed"):
        ax.patch(model)
    assert classes(model) == before


def test_skip():
    model = adapted()
    before = classes(model)
    names = "lora, norm, rope, mlp, embedding, linear, attention"
    with pytest.raises(ValueError, match=rf"^\[patch\] skip has the unknown name 'lara'.*{names}"):
        ax.patch(model, skip=["norm", "lara"])
    with pytest.raises(TypeError, match=r"^\[patch\] skip must be"):
        ax.patch(model, skip=3)
    assert not ax.patch(model, skip=iter(names.split(", "))).swapped
    assert classes(model) == before
    assert set(ax.patch(model, skip="lora").swapped) == set(names.split(", ")) - {"lora"}


@pytest.mark.parametrize("function", [ax.patch, ax.unpatch])
def test_what_is_no_model_is_refused(function):
    with pytest.raises(TypeError, match=rf"^\[{function.__name__}\] model must be .* got tuple"):
        function((nn.Linear(2, 2), "tokenizer"))
