"""Loads a model with mlx-lm, and chooses what is trained."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_lm.utils
from mlx.nn.layers.base import Module
from mlx.utils import tree_flatten
from mlx_lm.tuner.utils import linear_to_lora_layers, load_adapters

from mlx_axpby.lm._errors import TrainingError, failing_as
from mlx_axpby.lm._memory import in_gb, limited
from mlx_axpby.lm._settings import Settings, with_hint


def named_arrays(tree: Any) -> dict[str, mx.array]:
    return dict(tree_flatten(tree))


def has_adapters(model: Module) -> bool:
    return any("lora_a" in layer for layer in model.modules())


def _loading(settings: Settings) -> Any:
    is_local = Path(settings.model).exists()
    where = "" if is_local else " (there is no such folder, so it is taken for a name on the Hub)"
    return failing_as(f"Cannot load the model {settings.model}{where}")


def load_tokenizer(settings: Settings) -> Any:
    if isinstance(settings.model, tuple):
        return settings.model[1]
    with _loading(settings):
        options = {"trust_remote_code": settings.trust_remote_code}
        return mlx_lm.utils.load_tokenizer(settings.model, options)


def load(settings: Settings, room: int) -> tuple[Module, Any]:
    """The model, and a tokenizer that knows all the tokens which end its turns."""
    if isinstance(settings.model, tuple):
        return settings.model
    with _loading(settings):
        trust = {"trust_remote_code": settings.trust_remote_code}
        model, tokenizer, *_ = mlx_lm.utils.load(settings.model, trust, lazy=True, **trust)
        if (size := sum(a.nbytes for a in named_arrays(model.parameters()).values())) > room:
            raise TrainingError(
                f"The weights of {settings.model} alone take {in_gb(size)}, but this device allows "
                f"{in_gb(room)}. Take a smaller or a quantized model, or raise --max-memory if "
                "there is that much."
            )
        with limited(1, 0):
            mx.eval(model.parameters())
    return model, tokenizer


def load_trained(model: Module, adapter_path: str) -> None:
    with failing_as(f"Cannot load the adapters in {adapter_path}"):
        for name in ("adapter_config.json", "adapters.safetensors"):
            if not Path(adapter_path, name).exists():
                raise ValueError(
                    f'there is no {name}. To test the model alone, give "" as the path.'
                )
        load_adapters(model, adapter_path)


def choose_trained(model: Module, settings: Settings) -> None:
    """As mlx-lm does, with the same initial values."""
    if has_adapters(model):
        raise TrainingError(
            "The model has adapters already. Load it without them, and give resume_adapter_file."
        )
    if settings.num_layers > len(model.layers):
        raise TrainingError(
            f"num_layers is {settings.num_layers}, but the model has {len(model.layers)} layers. "
            "-1 takes them all."
        )
    mx.random.seed(settings.seed)
    model.freeze()
    layers = model.layers[-max(settings.num_layers, 0) :]
    if settings.fine_tune_type == "full":
        for layer in layers:
            layer.unfreeze()
        return
    names = {name for holder in (model, *layers) for name, _ in holder.named_modules()}
    if unmatched := [k for k in settings.lora_parameters.get("keys") or () if k not in names]:
        listed = ", ".join(with_hint(str(key), sorted(names)) for key in unmatched)
        raise TrainingError(f"These lora_parameters.keys match no layer that is trained: {listed}.")
    with failing_as("Cannot add the adapters"):
        is_dora = settings.fine_tune_type == "dora"
        linear_to_lora_layers(model, settings.num_layers, settings.lora_parameters, is_dora)


def start_from(model: Module, settings: Settings, say: Callable[[str], None]) -> None:
    """All that `resume_adapter_file` holds must have a place among the trained parameters."""
    path = Path(settings.resume_adapter_file)
    say(f"Loading fine-tuned weights from {path}")
    with failing_as(f"Cannot read {path}"):
        path.open("rb").close()  # for the system's words, if it cannot be
        given: Any = mx.load(str(path))
        mx.eval(given)  # the run may move the file
    trained = named_arrays(model.trainable_parameters())
    if extra := sorted(given.keys() - trained.keys()):
        raise TrainingError(
            f"{len(extra)} of the {len(given)} arrays in {path} are not trained by this run, such "
            f"as {extra[0]}. This run trains {len(trained)}, such as {min(trained)}. Give the "
            "model, num_layers, fine_tune_type and lora_parameters.keys that made the file."
        )
    for name, a in sorted(given.items()):
        if a.shape != trained[name].shape:
            raise TrainingError(
                f"{name} has the shape {a.shape} in {path}, but {trained[name].shape} in this run. "
                "Give the model and the lora_parameters.rank that made the file."
            )
        if not mx.isfinite(a).all():
            raise TrainingError(f"{name} in {path} is not finite. Take an earlier file.")
    model.load_weights([(k, a.astype(trained[k].dtype)) for k, a in given.items()], strict=False)
    if len(given) < len(trained):
        say(f"{len(trained) - len(given)} trained arrays are not in that file, and start anew.")
    with suppress(OSError, ValueError, LookupError, TypeError):  # it may have no config beside it
        config = json.loads(path.with_name("adapter_config.json").read_bytes())
        before, now = config["lora_parameters"]["scale"], settings.lora_parameters["scale"]
        if before != now:
            say(f"The adapter_config.json beside it has the scale {before}, and this run {now}.")


def digest(model: Module) -> str:
    """Tells models apart, wherever they are stored: by shapes, and the start of each frozen row."""
    trained = named_arrays(model.trainable_parameters())
    parameters = sorted(named_arrays(model.parameters()).items())
    rows = [a[(0,) * (a.ndim - 1)] for k, a in parameters if k not in trained and a.ndim and a.size]
    starts = [row[:16] for row in rows]
    mx.eval(starts)
    found = [(name, a.shape, str(a.dtype)) for name, a in parameters], [a.tolist() for a in starts]
    return hashlib.sha256(json.dumps(found).encode()).hexdigest()
