"""Shuffling that a cache can keep up with."""

import dataclasses
import operator
from array import array
from collections.abc import Iterator, Mapping
from typing import Any

import torch.distributed
from torch.utils.data import Sampler, Subset, get_worker_info

from pcache import _order
from pcache._dataset import Dataset
from pcache._image_folder import ImageFolder

_Source = Dataset | ImageFolder | Subset[Any]


@dataclasses.dataclass
class _Pass:
    """One iteration. It counts in the share of one loader worker, or else of the rank."""

    start: int = 0
    worker: tuple[int, int] = (0, 1)  # Which, and of how many.
    given: int = 0
    begun: bool = False


class PackShuffleSampler(Sampler[int]):
    """Shuffles the packs, and then the samples of `window` packs at a time.

    PCache fetches the next window while this one is read. The other arguments, and `set_epoch`,
    are as for DistributedSampler, but work without a process group too. Iterated inside a loader's
    worker, by an IterableDataset, it gives that worker's part of the rank's share.
    """

    def __init__(
        self,
        dataset: _Source,
        *,
        seed: int = 0,
        window: int = 128,
        num_replicas: int | None = None,
        rank: int | None = None,
        drop_last: bool = False,
    ) -> None:
        grouped = torch.distributed.is_available() and torch.distributed.is_initialized()
        if num_replicas is None:
            num_replicas = torch.distributed.get_world_size() if grouped else 1
        if rank is None:
            if num_replicas > 1 and not grouped:
                raise ValueError("with no process group, num_replicas needs a rank")
            rank = torch.distributed.get_rank() if num_replicas > 1 else 0
        if not 0 <= rank < num_replicas:
            raise ValueError(f"there is no rank {rank} among {num_replicas}")
        if window < 1:
            raise ValueError(f"the window must be at least one pack, not {window}")
        self.seed = operator.index(seed)
        self.window = operator.index(window)
        self.num_replicas = num_replicas
        self.rank = rank
        self.drop_last = drop_last
        self.epoch = 0
        self._packs = _order.Packs(*_files_of(dataset))
        self._pass = _Pass()

    def __len__(self) -> int:
        """The rank's share of a whole epoch. Every rank's is the same."""
        share, rest = divmod(len(self._packs), self.num_replicas)
        return share + 1 if rest and not self.drop_last else share

    def __iter__(self) -> Iterator[int]:
        # Nothing happens before the first sample is asked for: DataLoader makes an iterator that
        # it never uses, which must not use up a loaded position.
        info = get_worker_info()
        worker = (info.id, info.num_workers) if info else (0, 1)
        start = 0 if self._pass.begun else self._pass.start
        if start and self._pass.worker != worker:
            raise ValueError(
                "a position saved by loader worker {} of {} cannot be resumed by worker {} of {}; "
                "save and load it where the sampler is iterated".format(*self._pass.worker, *worker)
            )
        self._pass = this = _Pass(start, worker, begun=True)
        for sample in self._samples(first=worker[0] + start * worker[1], step=worker[1]):
            this.given += 1
            yield sample

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order. A loaded position is kept if it is in this epoch."""
        if epoch != self.epoch or self._pass.begun:
            self.epoch = operator.index(epoch)
            self._pass = _Pass()

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Where to resume. One rank's state serves every rank.

        A DataLoader with workers takes samples before the loop sees them. So give `consumed`: how
        many the loop has had since it began this pass over the loader.
        """
        this = self._pass
        if consumed is None:
            consumed = this.given
        # A short last batch may be counted as a full one.
        finished = this.start + this.given >= len(range(this.worker[0], len(self), this.worker[1]))
        if consumed < 0 or (consumed > this.given and not finished):
            raise ValueError(f"{consumed} samples were not consumed: this pass gave {this.given}")
        return self._identity() | {
            "seed": self.seed,
            "epoch": self.epoch,
            "position": this.start + min(operator.index(consumed), this.given),
            "worker": list(this.worker),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes the saved seed and epoch. The next pass gives what was left of that epoch."""
        for name, ours in self._identity().items():
            if state.get(name) != ours:
                raise ValueError(
                    f"cannot resume: the state's {name} is {state.get(name)!r}, and this "
                    f"sampler's is {ours!r}; set_epoch starts an epoch afresh"
                )
        self.seed, self.epoch = state["seed"], state["epoch"]
        self._pass = _Pass(state["position"], tuple(state["worker"]))

    def _identity(self) -> dict[str, Any]:
        return {
            "version": _order.VERSION,
            "dataset": self._packs.dataset.digest,
            "samples": len(self._packs),
            "packing": self._packs.checksum,
            "window": self.window,
            "num_replicas": self.num_replicas,
            "drop_last": self.drop_last,
        }

    def _samples(self, first: int, step: int) -> Iterator[int]:
        key, share = f"{self.seed}/{self.epoch}", len(self)
        windows = self._packs.windows(key, self.rank * share, (self.rank + 1) * share, self.window)
        announced = 0
        for number, window in enumerate(windows):
            size = sum(piece.stop - piece.start for piece in window)
            if first < size:
                for coming in windows[max(announced, number) : number + 2]:
                    self._packs.prefetch(coming)
                announced = number + 2
                mine = self._packs.samples(key, window)[first::step]
                first += len(mine) * step
                yield from mine
            first -= size


def _files_of(source: _Source) -> tuple[Dataset, "array[int] | None"]:
    """The dataset under `source`, and each sample's index in it unless that is the sample's own."""
    if isinstance(source, Dataset):
        return source, None
    if isinstance(source, ImageFolder):
        return source.files, source._indexes
    if isinstance(source, Subset):
        dataset, files = _files_of(source.dataset)  # type: ignore[arg-type]
        whole = range(len(dataset)) if files is None else files
        return dataset, array("I", (whole[index] for index in source.indices))
    raise TypeError(
        f"expected a pcache.Dataset, an ImageFolder or a Subset of one, not {type(source).__name__}"
    )
