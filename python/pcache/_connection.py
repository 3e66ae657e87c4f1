"""How to reach a PCache."""

import os
import re
from pathlib import Path
from typing import TypedDict

from pcache import _native

SCHEME = "pcache://"


class Options(TypedDict, total=False):
    """As the flags of the pcache command. What is left out comes from the PCACHE_* variables."""

    cluster: str | os.PathLike[str] | None
    secret_file: str | os.PathLike[str] | None
    key_file: str | os.PathLike[str] | None
    tls: bool | None


def connect(options: Options) -> _native.Client:
    words = {}
    for name, value in options.items():
        if name not in Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"unknown option {name!r}; the options are {known}")
        if isinstance(value, bool):
            words[name] = "true" if value else "false"
        elif isinstance(value, str | os.PathLike):
            words[name.replace("_", "-")] = os.fspath(value)
        elif value is not None:
            raise TypeError(f"the option {name} cannot be of type {type(value).__name__}")
    return _native.Client(words)


def connect_to_dataset(reference: str, options: Options) -> tuple[_native.Client, str]:
    """Prefers a volume of that dataset, whose key reaches it and whose version is the one meant."""
    if options.get("cluster") is None and not os.environ.get("PCACHE_CLUSTER"):
        name = reference.partition("@")[0]
        entry = rf" /\.datasets/{re.escape(name)}/(v\d+) (\S+) .* - fuse\.pcache "
        if volume := re.search(entry, os.fsdecode(Path("/proc/self/mountinfo").read_bytes())):
            directory = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), volume[2])
            options = options | Options(cluster=directory)
            reference = reference if "@" in reference else f"{name}@{volume[1]}"
    return connect(options), reference


def split_url(text: str) -> tuple[str, str]:
    """Its cluster, if it names one, and its path."""
    cluster = ""
    if text.startswith(SCHEME):
        cluster, _, text = text.removeprefix(SCHEME).partition("/")
    return cluster, "/" + text.strip("/")
