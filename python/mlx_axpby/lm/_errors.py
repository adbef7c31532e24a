"""The ways in which a run ends early."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

KNOWN_MLX_LM = "0.32.2"


class TrainingError(ValueError):
    """The settings, the data or the files of a run are wrong, or it has diverged."""


class Interrupted(KeyboardInterrupt):
    """A signal has stopped the run. ``saved`` is the step that resuming starts from, or 0."""

    def __init__(self, signal: int, saved: int) -> None:
        super().__init__(signal, saved)
        self.signal, self.saved = signal, saved


@contextmanager
def failing_as(what: str) -> Iterator[None]:
    """For a library's work on the user's input, which may raise anything."""
    try:
        yield
    except (TrainingError, MemoryError):
        raise
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise TrainingError(f"{what}: {cause or type(error).__name__}") from error


@contextmanager
def importing_mlx_lm() -> Iterator[None]:
    try:
        version = importlib.import_module("mlx_lm").__version__
    except ImportError as error:
        raise TrainingError(
            f"Training needs mlx-lm, and Python 3.11 or later ({error}). "
            'In the source folder of mlx-axpby, run: pip install ".[lm]"'
        ) from error
    try:
        yield
    except ImportError as error:
        raise TrainingError(
            f"mlx-lm {version} lacks what we use ({error}). We are known to work with mlx-lm "
            f'{KNOWN_MLX_LM}. Run: pip install "mlx-lm=={KNOWN_MLX_LM}"'
        ) from error
