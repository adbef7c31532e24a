"""Whole training runs: the examples, and our ops beside plain MLX's."""

import re

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np
import pytest
from mlx.utils import tree_map

import mlx_axpby as ax
from processes import ROOT, launch_two, python
from saved_model import save_tiny_model

EXAMPLES = ROOT / "examples"


def plain_loss(logits, targets, teacher):
    log_p, log_q = (a - mx.logsumexp(a, -1, keepdims=True) for a in (logits, teacher))
    entropy = -(mx.exp(log_p) * log_p).sum(-1)
    smoothed = nn.losses.cross_entropy(logits, targets, label_smoothing=0.1)
    return (smoothed - 0.1 * entropy + nn.losses.kl_div_loss(log_p, log_q)).mean()


def our_loss(logits, targets, teacher):
    smoothed = ax.cross_entropy(logits, targets, label_smoothing=0.1)
    return ax.mean(smoothed - 0.1 * ax.entropy(logits) + ax.kl_div(logits, teacher))


def plain_tree_axpby(xs, ys, alpha, beta):
    return tree_map(lambda x, y: alpha * x + beta * y, xs, ys)


def loss_curve(loss, clip, tree_axpby):
    mx.random.seed(0)
    model = nn.Sequential(nn.Linear(12, 24), nn.Tanh(), nn.Linear(24, 70))
    x, teacher = mx.random.normal((32, 12)), 3 * mx.random.normal((32, 70))
    velocity = tree_map(mx.zeros_like, model.parameters())
    curve = []
    for _ in range(50):
        value, grads = nn.value_and_grad(
            model, lambda: loss(model(x), teacher.argmax(-1), teacher)
        )()
        velocity = tree_axpby(velocity, clip(grads, 0.5)[0], 0.9, 1)
        model.update(tree_axpby(model.parameters(), velocity, 1, -0.2))
        curve.append(value.item())
    return curve


def test_fifty_steps_follow_plain_mlx(backend):
    ours = loss_curve(our_loss, ax.clip_grad_norm, ax.tree_axpby)
    assert ours[-1] < ours[0] / 3
    np.testing.assert_allclose(
        ours, loss_curve(plain_loss, optim.clip_grad_norm, plain_tree_axpby), 1e-3
    )


def test_digits(tmp_path):
    output = python(EXAMPLES / "train_digits.py", cwd=tmp_path).stdout
    assert float(re.search(r"test accuracy: (0\.\d{3})\n\Z", output)[1]) >= 0.95
    assert (tmp_path / "digits_loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_two_processes_train_as_one_does():
    script = [str(EXAMPLES / "train_data_parallel.py"), "--epochs", "3"]
    both = launch_two(*script)
    assert "processes: 2" in both
    two, one = (re.findall(r"\d\.\d{6}", text) for text in (both, python(*script).stdout))
    assert len(one) == 6
    np.testing.assert_allclose(np.array(two, float), np.array(one, float), rtol=1e-3)


def test_the_tiny_language_model():
    pytest.importorskip("mlx_lm")
    output = python(EXAMPLES / "tiny_lm.py", MLX_DISABLE_COMPILE="1").stdout
    assert "Trained 100 steps" in output
    assert re.findall(r"leaves at (\w+)", output) == ["six", "nine", "noon", "four"]


@pytest.mark.filterwarnings("ignore")
def test_fine_tuning_follows_its_baseline(tmp_path):
    mlx_lm = pytest.importorskip("mlx_lm")
    student, teacher = (save_tiny_model(tmp_path / str(seed), seed) for seed in (0, 1))

    def losses(*options):
        command = [EXAMPLES / "finetune_lm.py", "--model", student, "--teacher", teacher, *options]
        # MLX's compiler for the CPU would take most of the time.
        settings = {"MLX_DISABLE_COMPILE": "1"}
        output = python(*command, "--learning-rate", "3e-3", cwd=tmp_path, **settings).stdout
        assert re.search(r"step time: [\d.]+ s\npeak memory: [\d.]+ GiB", output)
        return np.array(re.search("losses: (.*)", output)[1].split(), float)

    ours = losses()
    assert ours[-2:].sum() < ours[:2].sum()
    np.testing.assert_allclose(ours, losses("--baseline"), rtol=2e-3)
    assert (
        mlx_lm.load(student, adapter_path=tmp_path / "adapters")[0]
        .layers[0]
        .mlp.up_proj.lora_b.any()
    )
