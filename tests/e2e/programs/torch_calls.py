"""What test_python_torch.py does with PyTorch. See support.python.Calls."""

import itertools
import pickle
import sys
import traceback

from torch.utils.data import DataLoader, IterableDataset, Subset, get_worker_info

from pcache import Dataset
from pcache.torch import ImageFolder, PackShuffleSampler


def new_sampler(reference, subset=None, **options):
    dataset = Dataset(reference)
    return PackShuffleSampler(dataset if subset is None else Subset(dataset, subset), **options)


def order(reference, epoch=0, **options):
    """The sampler's length, and what it gives."""
    sampler = new_sampler(reference, **options)
    sampler.set_epoch(epoch)
    return len(sampler), list(sampler)


def begin(reference, **options):
    """Takes one index, and reads nothing. The sampler stays, so that its hints do."""
    global begun
    begun = iter(new_sampler(reference, **options))
    return next(begun)


def train(reference, state=None, stop=None, epochs=2, batch=8, sampling=(), **options):
    """A loop as the manual has it. Returns the samples, and the state after `stop` batches."""
    dataset = Dataset(reference)
    sampler = PackShuffleSampler(dataset, **dict(sampling))
    loader = DataLoader(dataset, batch, sampler=sampler, collate_fn=list, **options)
    if state:
        sampler.load_state_dict(state)
    seen, steps = [], itertools.count(1)
    for epoch in range(sampler.epoch, epochs):
        sampler.set_epoch(epoch)
        for taken, samples in enumerate(loader, start=1):
            seen += samples
            if next(steps) == stop:
                return seen, sampler.state_dict(consumed=taken * batch)
    return seen, None


def overstate(reference):
    sampler = new_sampler(reference)
    next(iter(sampler))
    sampler.state_dict(consumed=2)


class Stream(IterableDataset):
    """Yields its worker, a sample and the state after it."""

    def __init__(self, sampler, states):
        self.sampler, self.states = sampler, states

    def __iter__(self):
        worker = get_worker_info().id
        if self.states:
            self.sampler.load_state_dict(self.states[worker])
        for index in self.sampler:
            yield worker, index, self.sampler.state_dict()


def stream(reference, workers, states=None, **options):
    sampler = new_sampler(reference, **options)
    return list(DataLoader(Stream(sampler, states), None, num_workers=workers, collate_fn=tuple))


def folder(root, only=None, **options):
    """What an ImageFolder of undecoded files says of itself, and gives."""
    valid = only and (lambda path: only in path)
    images = ImageFolder(root, decode=bytes, is_valid_file=valid, **options)
    images = pickle.loads(pickle.dumps(images))
    return {
        "class_to_idx": images.class_to_idx,
        "samples": images.samples,
        "items": [images[index] for index in range(-len(images), 0)],
        "batch": images.__getitems__(range(len(images))),
        "shuffled": list(PackShuffleSampler(images)),
    }


def decoded(root):
    images = ImageFolder(root, lambda image: (image.mode, image.getpixel((0, 0))), str)
    return next(iter(DataLoader(images, len(images), collate_fn=list)))


def subclassed(root):
    class Paths(ImageFolder):
        def __getitem__(self, index):
            return self.path(index)

    class Sizes(Dataset):
        def __getitem__(self, index):
            return len(super().__getitem__(index))

    return [next(iter(DataLoader(each, 2, collate_fn=list))) for each in (Paths(root), Sizes(root))]


if __name__ == "__main__":
    while sys.stdin.buffer.peek():
        name, args, options = pickle.load(sys.stdin.buffer)
        try:
            answer = None, globals()[name](*args, **options)
        except Exception as error:
            traceback.print_exc()
            answer = error, None
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
