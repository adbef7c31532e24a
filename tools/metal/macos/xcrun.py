"""Stands in for `xcrun -sdk macosx metal`: records each call, and writes the files it names."""

import argparse
import json
import sys
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--metal", choices=["works", "missing", "fails"], required=True)
    options, call = parser.parse_known_args()
    with options.log.open("a") as log:
        print(json.dumps(call), file=log)
    if options.metal == "missing" or call[:3] != ["-sdk", "macosx", "metal"]:
        print("xcrun: error: unable to find the utility", file=sys.stderr)
        return 72
    if "-o" in call:
        output = call[call.index("-o") + 1]
        Path(output).write_text("not compiled\n")
        if options.metal == "fails" and output.endswith("tree.air"):
            print("kernels.h:1:1: error: a complaint", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
