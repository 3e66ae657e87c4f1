"""PCache from Python, with no mount in the way.

`Dataset` reads folded datasets. `pcache.fsspec` and `pcache.torch` are imported separately, since
they need the packages that they are named after.
"""

from pcache import _native
from pcache._dataset import Dataset

__all__ = ["Dataset"]
__version__: str = _native.version
