"""container.py SPEC_JSON: runs a command in a root of its own, as a container engine would.

It has the machine's programs, /dev and /sys, and otherwise only the spec's `mounts`.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

CLONE_NEWNS, CLONE_NEWPID = 0x20000, 0x20000000
RDONLY, REMOUNT, BIND, REC, PRIVATE, SLAVE = 1, 32, 4096, 16384, 1 << 18, 1 << 19
PR_SET_PDEATHSIG, MNT_DETACH = 1, 2
SYSTEM = ["/usr", "/dev", "/sys", "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl"]

libc = ctypes.CDLL(None, use_errno=True)
spec = json.loads(sys.argv[1])
root = Path(spec["root"])


def call(function, *args):
    words = [os.fsencode(arg) if isinstance(arg, str | Path) else arg for arg in args]
    if function(*words) != 0:
        raise OSError(ctypes.get_errno(), f"{function.__name__}{args}")


def mount(source, target, flags, kind=None):
    call(libc.mount, source, target, kind, ctypes.c_ulong(flags), None)


def bind(source, path, propagation="None", read_only=False):
    target = root / path.lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    if os.path.isdir(source):
        target.mkdir(exist_ok=True)
    elif not target.exists():
        target.touch()
    mount(source, target, BIND | REC)
    if propagation != "Bidirectional":
        mount(None, target, REC | (SLAVE if propagation == "HostToContainer" else PRIVATE))
    if read_only:
        mount(None, target, REMOUNT | BIND | RDONLY)


def enter_root():
    call(libc.unshare, CLONE_NEWNS)
    holder = next(path for path in root.parents if path.is_mount())
    for path in {Path("/"), holder}:
        mount(None, path, SLAVE)
    mount("tmpfs", root, 0, "tmpfs")
    for path in SYSTEM:
        bind(path, path)
    (root / "etc/nsswitch.conf").write_text("hosts: files\n")
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("proc", "tmp", "old"):
        (root / name).mkdir()
    (root / "tmp").chmod(0o1777)
    mount("proc", root / "proc", 0, "proc")
    for each in spec["mounts"]:
        bind(*each)
    os.chdir(root)
    subprocess.run(["pivot_root", ".", "old"], check=True, env={"PATH": "/usr/sbin:/sbin"})
    mount(None, "/old", REC | SLAVE)
    call(libc.umount2, "/old", MNT_DETACH)
    if spec.get("read_only"):
        mount(None, "/", REMOUNT | RDONLY)


def become_command():
    os.umask(0o022)
    enter_root()
    os.setgroups([])
    os.setgid(spec["user"])
    os.setuid(spec["user"])
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.execvpe(spec["command"][0], spec["command"], spec["env"])


if spec.get("host_pid"):
    become_command()
call(libc.unshare, CLONE_NEWPID)
if (child := os.fork()) == 0:
    become_command()
signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGTERM))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) & 0xFF)
