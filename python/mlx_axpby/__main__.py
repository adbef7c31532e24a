"""The command line."""

import argparse
import sys

from mlx_axpby._commands import bench, check


def main() -> int:
    if sys.argv[1:2] == ["lora"]:  # its arguments are mlx-lm's to parse
        from mlx_axpby._commands import lora

        return lora.main(sys.argv[2:])
    parser = argparse.ArgumentParser(prog="python -m mlx_axpby")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("check", help="run every op on every device against float64")
    bench.add_arguments(commands.add_parser("bench", help="time every op beside MLX's"))
    commands.add_parser("lora", help="mlx_lm.lora, with our ops")
    args = parser.parse_args()
    return check.run() if args.command == "check" else bench.run(args)


if __name__ == "__main__":
    sys.exit(main())
