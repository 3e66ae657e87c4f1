"""The main job, with only what pip installed. PCACHE_BIN is in a clean virtual environment."""

import subprocess

from support import content

FILES = {
    f"images/{number % 3}/{number}.jpg": content(3000 + number, number) for number in range(30)
}

READ_AND_WRITE = """
import sys, fsspec, pcache

assert pcache.__file__.startswith(sys.prefix)
images = pcache.Dataset("images@v1")
fs = fsspec.filesystem("pcache")
for index, data in enumerate(images.read_batch(range(len(images)))):
    fs.pipe_file(f"pcache:///copy/{images.path(index)}", data)
"""

READ_UNMODIFIED = """
import os, sys

with open(sys.argv[1], "rb") as file:
    assert "memfd" in os.readlink(f"/proc/self/fd/{file.fileno()}"), "it came through the kernel"
    sys.stdout.buffer.write(file.read())
"""


def test_mount_fold_read_write_run_and_umount(binary, mount, bucket, scratch):
    python = binary.parent / "python"
    bucket.put_many(FILES)
    fs = mount()
    fs.run("dataset", "create", "images", fs / "images")
    for label in "012":
        (fs / "copy" / label).mkdir(parents=True)

    env = fs.env | {"PCACHE_CLUSTER": str(fs)}
    subprocess.run([python, "-I", "-c", READ_AND_WRITE], env=env, cwd=scratch, check=True)
    image = fs / ".datasets/images/v1/1/7.jpg"
    read = fs.run("run", "--", python, "-I", "-c", READ_UNMODIFIED, image, text=False)
    assert read.stdout == FILES["images/1/7.jpg"]

    fs.umount()
    copies = {name: data for name, data in bucket.files("copy/").items() if data is not None}
    assert copies == {name.replace("images", "copy"): data for name, data in FILES.items()}


def test_the_command_passes_on_nothing_of_the_python_that_starts_it(binary):
    def started(*launcher):
        script = "env | grep -v ^LD_PRELOAD=; grep SigIgn /proc/self/status"
        return subprocess.check_output(
            [*launcher, "sh", "-c", script], env={"PATH": "/usr/bin:/bin"}
        )

    assert started(binary, "run", "--") == started()
