"""The recipes of docs/recipes.md that plug into a trainer, run as they are written."""

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np
import pytest
from mlx.utils import tree_flatten

pytest.importorskip("mlx_lm")

import mlx_lm

from benchmarks import objectives
from lm.runs import ROWS, WORDS, Reference
from memory import peak_bytes_of
from tools.lm import models

CLASSES, LENGTH = 2048, 48


def test_distillation_by_our_trainer(run):
    teacher = models.build("llama", seed=1, vocab_size=len(WORDS))

    class Distilled(Reference):
        def token_losses(self, row):
            words = f"user {row['prompt']} <end> assistant {row['completion']}".split()
            inputs = mx.array([[WORDS.index(word) for word in words]])
            student, target = (
                nn.log_softmax(each(inputs)[0] / 2) for each in (self.model, teacher)
            )
            return 4 * nn.losses.kl_div_loss(student, target)

    plain = Distilled()
    plain.train(optim.SGD(0.01), ROWS, ROWS)
    settings = {"optimizer": "sgd", "learning_rate": 0.01, "num_layers": 1, "batch_size": 8}
    distil = objectives.documented()["distil"]
    distil(teacher, model=mlx_lm.load("float32"), data=ROWS, epochs=2, **settings)
    plain.assert_reached_by("adapters")


def dpo(trainer, model, reference, tokens):
    masks = mx.broadcast_to(mx.arange(LENGTH) >= 5, (2, LENGTH)).astype(mx.float32)
    scores = [
        trainer.compute_score(trainer.get_token_scores(each, side, masks), masks, "sigmoid")
        for each in (model, reference)
        for side in mx.split(tokens, 2)
    ]
    return trainer.dpo_loss(*scores, masks, masks, beta=0.1, delta=50.0)[0]


def grpo(trainer, model, reference, tokens):
    answers = [row[5 : LENGTH - i] for i, row in enumerate(tokens)]
    batch = [tokens[0, :5].tolist()], [[0]], [""], [""], None
    options = {"batch_indices": [0] * 4, "advantages": mx.array([1.0, -1.0, 0.5, -0.5])}
    return trainer.grpo_loss(model, reference, batch, answers, **options)[0]


@pytest.mark.parametrize("loss", [dpo, grpo])
def test_mlx_lm_lora_gets_our_logprobs(uncompiled, monkeypatch, set_limits, loss):
    trainers = {
        each: pytest.importorskip(f"mlx_lm_lora.trainer.{each.__name__}_trainer")
        for each in (dpo, grpo)
    }
    for each, name in [(dpo, "get_token_scores"), (grpo, "_select_token_logps")]:
        monkeypatch.setattr(trainers[each], name, getattr(trainers[each], name))  # to be put back
    set_limits(chunk_bytes=1, min_chunk_rows=8)
    model = models.add_adapters(models.build("llama", vocab_size=CLASSES))
    reference = models.build("llama", vocab_size=CLASSES)
    tokens = mx.random.randint(0, CLASSES, (4, LENGTH))
    mx.eval(model.parameters(), reference.parameters(), tokens)

    def both_passes():
        step = nn.value_and_grad(model, lambda: loss(trainers[loss], model, reference, tokens))
        results = [a for _, a in tree_flatten(step())]
        return peak_bytes_of(lambda: results), results

    their_peak, theirs = both_passes()
    objectives.documented()["use_in_mlx_lm_lora"]()
    our_peak, ours = both_passes()
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(
            found, expected, rtol=0, atol=1e-3 * mx.abs(expected).max().item()
        )
    assert our_peak < their_peak - 4 * LENGTH * CLASSES * 4
