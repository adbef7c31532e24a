"""Runs Python in a new process."""

import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def python(*arguments, check=True, cwd=None, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done


def launch_two(*arguments):
    """The output of two ranks in a ring."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    launcher = Path(sys.executable).with_name("mlx.launch")
    options = ["--backend", "ring", "-n", "2", "--starting-port", port]
    done = python(launcher, *options, "--", sys.executable, *arguments)
    assert "Node with rank" not in done.stderr, done.stderr  # the launcher's own status is still 0
    return done.stdout
