"""Trains a small network on a folded dataset of make_dataset.py's images, with no mount in the way.

python examples/make_dataset.py /mnt/data/stripes
pcache dataset create stripes /mnt/data/stripes
python examples/train_torch.py stripes@v1
"""

import argparse
import hashlib
import io
import os
from pathlib import Path

import numpy
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader

from pcache.torch import ImageFolder, PackShuffleSampler


def decode(data: bytes) -> tuple[torch.Tensor, str]:
    """An image's pixels, and the hash of the bytes that they came from."""
    pixels = torch.from_numpy(numpy.array(Image.open(io.BytesIO(data)).convert("L")))
    return pixels.unsqueeze(0) / 128 - 1, hashlib.sha256(data).hexdigest()


def network(classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, kernel_size=3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(7),
        nn.Flatten(),
        nn.Linear(8 * 7 * 7, classes),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset", help="such as stripes@v1")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument(
        "--log", type=Path, default=Path(os.devnull), help="gets each sample's class and SHA-256"
    )
    args = parser.parse_args()

    images = ImageFolder(args.dataset, decode=decode)
    sampler = PackShuffleSampler(images, seed=0)
    loader = DataLoader(images, batch_size=32, sampler=sampler, num_workers=args.workers)

    torch.manual_seed(0)
    model = network(len(images.classes))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with args.log.open("w") as log:
        for epoch in range(1, args.epochs + 1):
            sampler.set_epoch(epoch)
            total_loss, right = 0.0, 0
            for (pixels, hashes), targets in loader:
                scores = model(pixels)
                loss = nn.functional.cross_entropy(scores, targets)
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
                total_loss += loss.item() * len(targets)
                right += int((scores.argmax(dim=1) == targets).sum())
                for target, sha256 in zip(targets, hashes, strict=True):
                    print(epoch, images.classes[target], sha256, file=log)
            count = len(sampler)
            print(f"epoch {epoch}: loss {total_loss / count:.4f}, accuracy {right / count:.1%}")


if __name__ == "__main__":
    main()
