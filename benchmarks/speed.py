"""Measures each speed target, and prints the table. All of it takes about an hour on two cores."""

import argparse
from pathlib import Path

import torch

from benchmarks import overheads, prediction, searching, training
from model.hardware.devices import choose_device, choose_precision

PARTS = {
    "base": lambda args: training.measure(args.data_dir, "base", args.rounds, args.also),
    "tiny": lambda args: training.measure(args.data_dir, "tiny", args.rounds, args.also),
    "prediction": lambda args: prediction.measure(args.data_dir, args.rounds),
    "search": lambda args: searching.measure(args.data_dir, args.rounds, args.also),
    "commands": lambda args: overheads.commands(args.data_dir, args.rounds),
    "trials": lambda args: overheads.growth_with_trials(args.data_dir),
    "rows": lambda args: overheads.growth_with_rows(args.data_dir),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=lambda text: Path(text).resolve(), required=True, help="holds cs224n/")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3, help="repeats, or seeds of a search (default: 3)")
    about_compile = "let the tuned baseline use torch.compile where that is quicker; it needs a C++ compiler"
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True, help=about_compile)
    args = parser.parse_args()
    args.also = ["compiled"] if args.compile else []
    device = choose_device()
    print(
        f"{device.type}, {choose_precision('auto', device)}, {torch.get_num_threads()} threads. Medians, with ranges.\n"
    )
    print("| Work | Target | Measured |\n|---|---|---|", flush=True)
    for part in args.only:
        for line in PARTS[part](args):
            print(f"| {' | '.join(line)} |", flush=True)
