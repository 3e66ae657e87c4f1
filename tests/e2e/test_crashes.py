"""SIGKILL at awkward moments: what was fsynced is whole, and reaches the bucket."""

import errno
import itertools
import os
import random
import shutil
import time
from hashlib import md5

import pytest

from support import (
    KIB,
    MIB,
    content,
    in_background,
    read_tree,
    wait_until,
    write_synced,
    write_tree,
)

KILLS = 4
RECORD_BYTES = 3000


class Trainer:
    """Writes shards, replaces a checkpoint and appends to a log, noting what was acknowledged."""

    def __init__(self, root):
        self.root = root
        self.steps = itertools.count()
        self.shards = {}
        self.checkpoints = []  # The last one acknowledged, and those attempted since.
        self.log_bytes = 0

    def run_until_killed(self):
        try:
            while True:
                self._step(next(self.steps))
        except OSError as error:
            if error.errno not in (errno.ENOTCONN, errno.ECONNABORTED):
                raise

    def check(self, files):
        for name, data in self.shards.items():
            assert files[name] == data, name
        assert any(files["checkpoint"] == data for data in self.checkpoints)
        assert len(files["log"]) >= self.log_bytes
        assert files["log"] == self._log(0, len(files["log"]))

    def _step(self, step):
        size = random.Random(step).choice([1, 5 * KIB, 300 * KIB, 2 * MIB])
        shard = content(size, step)
        write_synced(self.root / f"shard-{step}", shard)
        self.shards[f"shard-{step}"] = shard

        checkpoint = content(size, f"checkpoint {step}")
        write_synced(self.root / "checkpoint.tmp", checkpoint)
        self.checkpoints.append(checkpoint)
        (self.root / "checkpoint.tmp").rename(self.root / "checkpoint")
        self.checkpoints = [checkpoint]

        with (self.root / "log").open("ab", buffering=0) as log:
            log.write(self._log(log.tell(), RECORD_BYTES))
            os.fsync(log.fileno())
            self.log_bytes = log.tell()

    @staticmethod
    def _log(offset, length):
        """The log's bytes depend on their offset alone, and none is zero."""
        return bytes(1 + position % 251 for position in range(offset, offset + length))


@pytest.mark.parametrize("seed", range(3))
def test_everything_fsynced_survives_sigkill_and_reaches_the_bucket(mount, bucket, seed):
    chance = random.Random(seed)
    fs = mount("--upload-delay", chance.choice(["0s", "50ms"]))
    trainer = Trainer(fs.path)
    for _ in range(KILLS):
        logged = trainer.log_bytes
        training = in_background(trainer.run_until_killed)
        wait_until(lambda: trainer.log_bytes > logged or training.done(), "a step")  # noqa: B023
        time.sleep(chance.uniform(0, 0.3))
        assert not training.done(), training.result()
        fs.freeze_and_kill()
        training.result(30)
        fs.start()
        trainer.check(read_tree(fs.path))

    fs.persist()
    assert bucket.files() == read_tree(fs.path)
    trainer.check(bucket.files())
    assert fs.status()["incidents"] == []


@pytest.mark.parametrize("moment", ["uploading", "copying", "deleting"])
def test_a_renamed_tree_has_one_name_after_a_kill_midway(mount, bucket, proxy, moment):
    count = 2000 if moment == "uploading" else 100
    files = {f"rank-{i % 8}/{i}": b"%d" % i for i in range(count)}
    fs = mount("--upload-delay", "1h")
    write_tree(fs / "tmp-ckpt", files)
    if moment != "uploading":
        fs.persist()
    if moment == "deleting":
        midway = proxy.on("delete", "delete_many").hold_reply()
    else:
        midway = proxy.on("put", "copy", key="ckpt/*", skip=count // 2).hold_reply()
    (fs / "tmp-ckpt").rename(fs / "ckpt")
    in_background(fs.persist)
    midway.wait_held(timeout=90)
    fs.kill()
    midway.release()

    fs.start()
    assert os.listdir(fs) == ["ckpt"]
    assert read_tree(fs / "ckpt") == files
    fs.persist()
    assert bucket.md5s() == {f"ckpt/{name}": md5(data).hexdigest() for name, data in files.items()}
    assert bucket.all_keys("tmp-ckpt") == []
    assert fs.status()["incidents"] == []


def test_closed_files_and_changes_of_names_survive_sigkill_without_fsync(mount, bucket):
    bucket.put_many({"removed": b"1", "moved": b"2"})
    fs = mount("--upload-delay", "1h")
    files = {"d/small": b"small", "d/large": content(9 * MIB)}
    write_tree(fs.path, files)
    (fs / "removed").unlink()
    (fs / "moved").rename(fs / "d/moved")
    fs.kill()
    assert bucket.keys() == ["moved", "removed"]

    fs.start()
    fs.persist()
    assert bucket.files() == read_tree(fs.path) == files | {"d/moved": b"2"}


def test_a_node_back_without_its_cache_disk_names_what_it_lost(mount, bucket, scratch):
    fs = mount("--cache-dir", scratch / "disk", "--upload-delay", "1h")
    write_synced(fs / "persisted", b"safe")
    fs.persist()
    write_synced(fs / "unlucky", content(3 * MIB))
    fs.kill()
    shutil.rmtree(scratch / "disk")

    # The disk may merely not be mounted yet, so giving it up takes a deliberate step.
    with pytest.raises(AssertionError, match="it is missing"):
        fs.start()
    (scratch / "disk").mkdir()
    fs.start()
    assert (fs / "persisted").read_bytes() == b"safe"
    lost = wait_until(lambda: fs.incidents("lost"), "the loss to be reported")
    assert fs.run("persist", fs, "--timeout", "10s", check=False).returncode == 1
    assert [incident["path"].lstrip("/") for incident in lost] == ["unlucky"]
    with pytest.raises(OSError, match=r"Input/output error|No such file"):
        (fs / "unlucky").read_bytes()
    assert bucket.keys() == ["persisted"]

    write_synced(fs / "unlucky", b"written again")
    fs.status("--clear-incidents")
    fs.persist()
    assert bucket.get("unlucky") == b"written again"
