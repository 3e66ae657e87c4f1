"""Writes a small image dataset: noisy pictures of stripes, in one folder for each class."""

import argparse
import random
from pathlib import Path

SIDE = 16
HEADER = f"P5 {SIDE} {SIDE} 255\n".encode()  # PGM, which image viewers open.


def picture(horizontal: bool, noise: random.Random) -> bytes:
    stripes = ((y if horizontal else x) // 2 % 2 for y in range(SIDE) for x in range(SIDE))
    return HEADER + bytes(20 * bright + noise.randrange(236) for bright in stripes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--per-class", type=int, default=1000)
    args = parser.parse_args()

    noise = random.Random(0)
    for label in ("horizontal", "vertical"):
        folder = args.directory / label
        folder.mkdir(parents=True)
        for index in range(args.per_class):
            (folder / f"{index:05}.pgm").write_bytes(picture(label == "horizontal", noise))
    print(f"{2 * args.per_class} images in {args.directory}")


if __name__ == "__main__":
    main()
