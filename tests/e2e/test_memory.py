"""The daemon stays within --memory plus a fifth, however much it is asked to look at."""

import os

import pytest

from support import MIB, listing_response

BUDGET = 512 * MIB
PAGE_KEYS = 1000


def serve_tree(proxy, directories, pages, size):
    """Makes up a bucket whose directories each hold `pages` thousand objects of `size` bytes."""

    def listing(request):
        prefix = request.query.get("prefix", "")
        if not prefix:
            return listing_response(request, prefixes=[f"{name}/" for name in directories])
        if prefix.rstrip("/") not in directories:
            return listing_response(request)
        page = int(request.query.get("continuation-token", 0))
        numbers = range(page * PAGE_KEYS, (page + 1) * PAGE_KEYS)
        objects = [(f"{prefix}sample-{number:08}.jpg", size) for number in numbers]
        return listing_response(request, objects, (), str(page + 1) if page + 1 < pages else None)

    proxy.on("list").respond(listing)


def test_an_idle_mount_takes_under_100_mb(mount):
    assert mount().memory_bytes() < 100e6


@pytest.mark.timeout(600)
def test_a_walk_of_a_million_entries_stays_within_the_budget(mount, proxy):
    serve_tree(proxy, [f"class-{i}" for i in range(4)], pages=250, size=1000)
    fs = mount("--memory", "512M", "--refresh", "1h", deadline=500)
    total_bytes = 0
    for directory in fs.path.iterdir():
        with os.scandir(directory) as entries:
            total_bytes += sum(entry.stat().st_size for entry in entries)
    assert total_bytes == 1000 * 1_000_000
    peak = fs.memory_bytes("VmHWM")
    print(f"peak memory: {peak // MIB} MiB")
    assert peak <= BUDGET * 1.2
