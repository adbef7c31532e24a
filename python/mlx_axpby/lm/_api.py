"""`train`, which imports mlx-lm only when it is called."""

from dataclasses import dataclass
from typing import Any

from mlx.nn.layers.base import Module

from mlx_axpby.lm._errors import importing_mlx_lm
from mlx_axpby.lm._loss import Objective


@dataclass(frozen=True)
class Result:
    """What ``train`` returns."""

    #: With its adapters, patched, and in eval mode.
    model: Module
    tokenizer: Any
    #: The lines of ``metrics.jsonl``.
    metrics: list[dict[str, Any]]
    #: None unless ``test=True``.
    test_loss: float | None


def train(
    *, objective: Objective | str | None = None, callback: Any = None, **settings: Any
) -> Result:
    """Fine-tune a language model, as ``python -m mlx_axpby lora --train`` does.

    Args:
        objective: ``objective(model, tokens, counted)`` returns the mean loss of a batch, and the
            number of terms in that mean. ``tokens`` is int32 ``[B, T]``, padded on the right.
            ``counted`` is bool ``[B, T]``, and true where a token is a target. A row may be all
            padding. It is compiled. The default is the cross entropy of each next token.
            ``"dpo"`` is the command's.
        callback: One of mlx-lm's ``TrainingCallback``.
        **settings: The keys of the command's YAML file, such as ``model``, ``data`` and ``iters``.
            ``data`` may also be a list of rows, or a dict of such lists under ``"train"``,
            ``"valid"`` and ``"test"``. ``model`` may also be the pair that ``mlx_lm.load`` returns.

    Returns:
        The model, the tokenizer, the metrics and the test loss.

    Raises:
        TrainingError: It names what is wrong with the settings, the data or the files.
        Interrupted: After Ctrl-C or SIGTERM, once the run has been saved.
    """
    with importing_mlx_lm():
        from mlx_axpby.lm import _run, _settings

    own = objective if callable(objective) else None
    settings["objective"] = "sft" if own else objective
    return _run.run(_settings.from_keywords(settings), own, callback)
