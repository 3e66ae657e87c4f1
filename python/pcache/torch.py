"""Folded datasets for PyTorch."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("pcache.torch needs PyTorch, which pcache does not install: pip install torch")
    raise

from pcache._image_folder import ImageFolder
from pcache._sampler import PackShuffleSampler

__all__ = ["ImageFolder", "PackShuffleSampler"]
