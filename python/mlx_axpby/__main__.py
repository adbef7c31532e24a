"""The command line."""

import argparse
import signal
import sys

from mlx_axpby._built import MLX_VERSION, VERSION
from mlx_axpby._commands import bench, check, compare


def main() -> int:
    if sys.argv[1:2] == ["lora"]:  # its parser needs mlx-lm
        from mlx_axpby._commands import lora

        return lora.main(sys.argv[2:])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end in silence if the reader has gone
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument(
        "--version", action="version", version=f"mlx-axpby {VERSION}, for MLX {MLX_VERSION}"
    )
    parser = argparse.ArgumentParser(prog="python -m mlx_axpby", parents=[shared])
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command, summary in [
        ("check", check, "run every op on every device against float64"),
        ("bench", bench, "time every op beside MLX's"),
        ("compare", compare, "fine-tune small models with mlx-lm's command and with ours"),
    ]:
        own = commands.add_parser(name, parents=[shared], help=summary)
        own.set_defaults(run=command.run)
        command.add_arguments(own)
    commands.add_parser("lora", help="fine-tune a language model")
    args = parser.parse_args()
    return int(args.run(args))


if __name__ == "__main__":
    sys.exit(main())
