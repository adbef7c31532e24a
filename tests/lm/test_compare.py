"""`python -m mlx_axpby compare`."""

import re

import pytest

pytest.importorskip("mlx_lm")

import mlx.core as mx
import mlx_lm

from mlx_axpby._commands import compare, samples
from mlx_axpby._commands.timed_run import Run, RunError, timed_run
from processes import python

SIZE = samples.Size(64, 256, 8, 2)


def test_both_commands_learn_and_agree():
    # With one group in a row, MLX's quantized kernel for an H100 is wrong.
    width = 256 if mx.is_available(mx.gpu) else 64
    flags = ["--models", "experts", "--width", width, "--steps", 2, "--seconds", 600]
    output = python("-m", "mlx_axpby", "compare", *flags, MLX_DISABLE_COMPILE="1").stdout
    rows = [line.split("|")[2:] for line in output.splitlines() if line.startswith("| ")][1:]
    losses = {row[0].strip(): float(row[4]) for row in rows}
    assert max(losses["ours"], losses["mlx-lm"]) < losses["untrained"]
    assert re.search(r"[\d.]+x, [\d.]+x \| within 0\.", output)


@pytest.mark.parametrize("kind", compare.KINDS)
def test_each_model_loads_and_reads_the_tokens_that_are_scored(tmp_path, kind):
    samples.save_model(kind, SIZE, tmp_path)
    model, tokenizer = mlx_lm.load(str(tmp_path))
    (row,) = samples.rows_of(SIZE, 1, 0)
    text = "".join(samples.LETTERS[token] for token in row[:-1])
    assert [*tokenizer.encode(text), tokenizer.eos_token_id] == row
    assert model(mx.array([row])).shape == (1, len(row), SIZE.vocabulary)


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        (["Test loss 2.010, Test ppl 7."], (True, "within 0.50%")),
        (["Test loss 2.100, Test ppl 8."], (False, "WRONG by 5.00%")),
        ([f" {compare.FAILED}", "Test loss 2.000,"], (False, f"within 0.00%; {compare.FAILED}")),
    ],
)
def test_the_verdict(lines, verdict):
    assert compare._verdict(Run(1, 1, 1, 1, lines), 2.0) == verdict


@pytest.mark.parametrize(
    ("script", "seconds", "message"),
    [
        ("exit('no memory')", 600, "exit status 1: no memory"),
        ("while 1: pass", 0.1, "stopped after"),
    ],
)
def test_a_run_that_does_not_end_well_says_why(script, seconds, message):
    with pytest.raises(RunError, match=message):
        timed_run(["-c", script], seconds)
