"""Check every option on a GPU against the CPU, and time BERT-base beside transformers' Trainer."""

import argparse
import gc
import os
import sys
import tempfile
import time

_SECONDS = 465  # leaves time to stop the workers within eight minutes


def main(argv: list[str] | None = None) -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cuda is the first visible GPU; cpu is a short form")
    add("--seconds", type=float, default=_SECONDS, help=f"what has not ended by then fails (default: {_SECONDS})")
    args = parser.parse_args(argv)

    # transformers' Trainer would spread over every GPU that it can see.
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    os.environ |= {"CUDA_VISIBLE_DEVICES": first_gpu if args.device == "cuda" else "", "HF_HUB_OFFLINE": "1"}
    gc.set_threshold(200_000)  # imports make millions of lasting objects, which the default walks over and over

    from benchmarks.gpu import table

    gc.freeze()  # spares each worker's collections a walk through PyTorch's own objects
    with tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = scratch  # a worker that is stopped can't remove its own files
        rows = table.measure(args.device, started + args.seconds)
    print(table.as_markdown(rows))
    return int(any(row.outcome == table.FAILED for row in rows))


if __name__ == "__main__":
    sys.exit(main())
