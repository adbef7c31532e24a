"""Runs `python -m mlx_axpby check --json` in this process, on whatever back end is in use."""

import argparse
import json

from mlx_axpby._commands import check


def run_check(capsys, *words):
    """Its exit status and its report."""
    parser = argparse.ArgumentParser()
    check.add_arguments(parser)
    status = check.run(parser.parse_args(["--json", *words]))
    return status, json.loads(capsys.readouterr().out)
