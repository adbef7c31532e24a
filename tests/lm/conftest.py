import os
import shlex
from pathlib import Path

import pytest

from mlx_axpby import _patch
from mlx_axpby._commands import lora


@pytest.fixture(autouse=True)
def _commands_run_without_torch(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("without_torch")), os.pathsep)


@pytest.fixture
def as_on_metal(monkeypatch):
    monkeypatch.setattr(_patch, "on_metal", lambda: True)


@pytest.fixture(scope="session")
def models_and_data(tmp_path_factory):
    from lm.runs import write_models_and_data

    write_models_and_data(root := tmp_path_factory.mktemp("runs"))
    return root


@pytest.fixture
def run(models_and_data, tmp_path, monkeypatch, capsys, uncompiled):
    """Runs the `lora` command in a folder of its own. Returns its output, or else its error."""
    from lm.runs import FLAGS

    for path in models_and_data.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    monkeypatch.setattr(
        "mlx_axpby.lm._loop.plot", lambda metrics: None
    )  # it would take most of the time

    def run(flags, model="float32", status=0):
        found = lora.main(shlex.split(f"--model {model} --adapter-path ours {FLAGS} {flags}"))
        output, error = capsys.readouterr()
        assert found == status, output + error
        return error if status == 1 else output

    return run
