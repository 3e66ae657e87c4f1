"""Trains a perceptron on make_dataset.py's images, with a checkpoint after each epoch.

Nothing here knows about PCache: it opens files, as any training job does.
"""

import argparse
import json
import os
import random
import time
from pathlib import Path

PIXELS = 16 * 16


def learn(weights: list[float], image: bytes, label: int) -> bool:
    """Updates `weights` from one image. Returns whether they had it right."""
    pixels = [value - 128 for value in image[-PIXELS:]]
    if label * sum(w * p for w, p in zip(weights, pixels, strict=True)) > 0:
        return True
    weights[:] = [w + label * p for w, p in zip(weights, pixels, strict=True)]
    return False


def save(weights: list[float], path: Path) -> None:
    """Write, fsync, rename: after a crash the checkpoint is whole or absent."""
    partial = path.with_suffix(".tmp")
    with partial.open("w") as file:
        json.dump(weights, file)
        file.flush()
        os.fsync(file.fileno())
    partial.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("checkpoints", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    samples = sorted(args.dataset.glob("*/*.pgm"))
    if not samples:
        parser.error(f"no images in {args.dataset}; make_dataset.py writes some")
    args.checkpoints.mkdir(parents=True, exist_ok=True)
    weights = [0.0] * PIXELS
    for epoch in range(1, args.epochs + 1):
        random.Random(epoch).shuffle(samples)
        right, reading = 0, 0.0
        for sample in samples:
            start = time.perf_counter()
            image = sample.read_bytes()
            reading += time.perf_counter() - start
            right += learn(weights, image, 1 if sample.parent.name == "horizontal" else -1)
        checkpoint = args.checkpoints / f"epoch-{epoch}.json"
        save(weights, checkpoint)
        print(
            f"epoch {epoch}: read {len(samples) / reading:,.0f} files/s, "
            f"accuracy {right / len(samples):.1%}, saved {checkpoint.name}"
        )


if __name__ == "__main__":
    main()
