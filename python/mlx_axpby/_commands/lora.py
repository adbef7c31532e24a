"""`python -m mlx_axpby lora`: mlx-lm's own command, with our layers, loss and optimizer."""

import argparse
import inspect
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any
from unittest import mock

import mlx.core as mx

from mlx_axpby import _patch, lm
from mlx_axpby._patch.report import Entry, Report
from mlx_axpby._patch.trial import as_reason
from mlx_axpby.lm import _internals, _optimizer
from mlx_axpby.lm._guarded import Guarded
from mlx_axpby.lm._rehearsal import Loss, Rehearsal, failure_of
from mlx_axpby.optimizers._options import Options, take_options

PROGRAM = "python -m mlx_axpby lora"
#: Every change that the command makes has a name here, by which `--skip` turns it off.
CHANGES = (*_patch.KINDS, "loss", "optimizer")
OUR_LOSS = "ax.lm.loss, which is float32 and takes large logits in chunks"


def add_options(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """The defaults are None, which lets mlx-lm fill them in from the YAML file."""
    group = parser.add_argument_group("mlx-axpby's options")
    group.add_argument(
        "--skip",
        nargs="+",
        action="extend",
        choices=CHANGES,
        metavar="NAME",
        help=f"Leave these as mlx-lm has them: {', '.join(CHANGES)}. "
        "With 'lora', the adapters' matmuls stay float32 in a bfloat16 model.",
    )
    group.add_argument(
        "--unmeasured",
        action="store_true",
        default=None,
        help="On Metal, also make the changes that are not sure to move fewer bytes.",
    )
    group.add_argument(
        "--clip-grad-norm",
        type=float,
        metavar="NORM",
        help="Clip the gradients to this global norm, within the update.",
    )
    group.add_argument(
        "--skip-nonfinite",
        action="store_true",
        default=None,
        help="Skip each step whose gradients are not finite.",
    )
    return parser


@dataclass
class Changes:
    """What one run of the command does to the calls of mlx-lm's `train` and `evaluate`."""

    skip: list[str] = field(default_factory=list)
    unmeasured: bool = False
    options: Options = field(default_factory=Options)
    #: Of a batch on this process, and the most tokens in one.
    rows: int = 1
    longest: int = 1
    #: The arguments that are replaced. None until the first call, which also patches the model.
    replaced: dict[str, Any] | None = None

    def take_options(self, args: argparse.Namespace) -> argparse.Namespace:
        """Removes ours, which mlx-lm would save in the adapters' configuration."""
        skip = vars(args).pop("skip") or []
        self.skip = skip if isinstance(skip, list) else [skip]
        self.unmeasured = bool(vars(args).pop("unmeasured"))
        most, skips = vars(args).pop("clip_grad_norm"), bool(vars(args).pop("skip_nonfinite"))
        given = {"max_norm": most, "skip_nonfinite": skips, "seed": args.seed}
        self.options = take_options("lora", given)
        self.rows = max(args.batch_size // mx.distributed.init().size(), 1)
        self.longest = max(args.max_seq_length - 1, 1)
        for name in self.skip:  # argparse has not seen those of a YAML file
            if name not in CHANGES:
                raise ValueError(
                    f"[lora] skip has the unknown name {name!r}. "
                    f"The names are: {', '.join(CHANGES)}."
                )
        return args

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def changed(*args: Any, **keywords: Any) -> Any:
            call = inspect.signature(function).bind(*args, **keywords)
            call.apply_defaults()
            if "loss" not in self.skip:
                _internals.check_objective(call.arguments["loss"])
            if self.replaced is None:
                self.replaced = self.prepare(call.arguments)
            call.arguments.update({k: v for k, v in self.replaced.items() if k in call.arguments})
            return function(*call.args, **call.kwargs)

        return changed

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What fails on this device is left to MLX, and the report says so, not a warning."""
        model, theirs = arguments["model"], arguments.get("optimizer")
        rehearsal = Rehearsal(model, self.rows, self.longest, trains=theirs is not None)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\[patch\]", RuntimeWarning)
            entries = self.patch(rehearsal, arguments["loss"])
        reason = self.reason_to_leave_loss(rehearsal, arguments["loss"])
        entries.append(Entry("loss", "mlx-lm's", not reason, reason or OUR_LOSS))
        replaced: dict[str, Any] = {} if reason else {"loss": lm.loss}
        if theirs is not None:
            loss = replaced.get("loss", arguments["loss"])
            replaced["optimizer"], entry = self.choose_optimizer(rehearsal, loss, theirs)
            entries.append(entry)
        if mx.distributed.init().rank() == 0:
            print(Report(tuple(entries)), flush=True)
        return replaced

    def patch(self, rehearsal: Rehearsal, loss: Loss) -> list[Entry]:
        """If the patched model fails, the kinds are taken one by one, and those that fail left."""
        wanted = [kind for kind in _patch.KINDS if kind not in self.skip]
        failures: dict[str, str] = {}

        def patch_with(kinds: list[str]) -> Report:
            _patch.unpatch(rehearsal.model)
            skip = [kind for kind in _patch.KINDS if kind not in kinds]
            return _patch.patch(rehearsal.model, skip=skip, unmeasured=self.unmeasured)

        report = patch_with(wanted)
        if failure_of(lambda: rehearsal.layers(loss)):
            kept: list[str] = []
            for kind in wanted:
                patch_with([*kept, kind])
                if failure := failure_of(lambda: rehearsal.layers(loss)):
                    failures[kind] = as_reason(failure)
                else:
                    kept.append(kind)
            report = patch_with(kept)
        return [replace(e, note=failures.get(e.kind, e.note)) for e in report.entries]

    def choose_optimizer(self, rehearsal: Rehearsal, loss: Loss, theirs: Any) -> tuple[Any, Entry]:
        dtypes, options = rehearsal.parameter_dtypes(), vars(self.options)
        if "optimizer" in self.skip:
            reason = _patch.SKIPPED
        elif type(theirs) not in _optimizer.TWINS:
            reason = f"we have no {type(theirs).__name__}"
        elif failure := _optimizer.try_optimizer(theirs, self.options, dtypes) or failure_of(
            lambda: rehearsal.update(
                loss, _optimizer.twin_of(_optimizer.unused_copy(theirs), **options)
            )
        ):
            reason = as_reason(failure)
        else:
            ours = _optimizer.twin_of(theirs, **options)
            return ours, Entry("optimizer", "mlx-lm's", True, _optimizer.describe(ours, dtypes))
        guards = _optimizer.guards(self.options)
        entry = Entry("optimizer", "mlx-lm's", False, "; ".join([reason, *guards]))
        return Guarded(theirs, self.options) if guards else theirs, entry

    def reason_to_leave_loss(self, rehearsal: Rehearsal, theirs: Loss) -> str | None:
        if "loss" in self.skip:
            return _patch.SKIPPED
        failure = _internals.try_loss(theirs, *rehearsal.logits())
        failure = failure or failure_of(lambda: rehearsal.losses(lm.loss))
        return failure and as_reason(failure)


def run_with_changes(lora: ModuleType, argv: list[str]) -> None:
    changes = Changes()
    build_parser, run = lora.build_parser, lora.run
    hooks: dict[str, Any] = {
        "build_parser": lambda: add_options(build_parser()),
        "run": lambda args, *more, **keywords: run(changes.take_options(args), *more, **keywords),
        "train": changes.around(lora.train),
        "evaluate": changes.around(lora.evaluate),
    }
    with mock.patch.multiple(lora, **hooks), mock.patch.object(sys, "argv", [PROGRAM, *argv]):
        lora.main()
    optimizer = (changes.replaced or {}).get("optimizer")
    if optimizer and changes.options.skip_nonfinite and mx.distributed.init().rank() == 0:
        print(f"mlx-axpby skipped {optimizer.skipped.item()} steps.")


def main(argv: list[str]) -> int:
    """mlx-lm's own errors pass through, with their messages and exit statuses."""
    try:
        run_with_changes(_internals.import_lora(), argv)
    except _internals.UnusableError as error:
        print(f"{PROGRAM}: error: {error}", file=sys.stderr)
        return 1
    return 0
