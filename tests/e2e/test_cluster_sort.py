"""Reads and writes mixed, across three workers."""

import pytest

from support.graysort import GraySort, UnsortedError


def test_a_shuffle_and_sort_is_right_on_the_mounts_and_in_the_bucket(serve, bucket):
    cluster = serve(workers=3)
    mounts = [cluster.mount(worker, "/data") for worker in cluster.workers]
    GraySort([fs.path for fs in mounts], parts=6, records_a_part=100_000).run()
    mounts[0].persist()
    assert not bucket.keys("shuffle/0")
    for part in range(6):
        assert bucket.get(f"output/{part}") == (mounts[part % 3] / f"output/{part}").read_bytes()


class FlipsAByte(GraySort):
    def deal(self, view, part):
        super().deal(view, part)
        data = bytearray((view / f"shuffle/0-{part}").read_bytes())
        data[50] ^= 1
        (view / f"shuffle/0-{part}").write_bytes(data)


def test_the_sort_notices_a_changed_byte(scratch):
    with pytest.raises(UnsortedError):
        FlipsAByte([scratch], parts=2, records_a_part=1000).run()
