"""warm, evict, pin, unpin, refresh, persist and job."""

import contextlib
import json
import os
import pty
import signal
import subprocess

from support import KIB, MIB, content, read_tree, wait_until

DATASET = {f"data/{i % 3}/{i}.bin": content(20 * KIB, i) for i in range(12)}


def cached(fs, path: str = "") -> int:
    return fs.json("du", fs / path)[0]["cached_bytes"]


def test_warm_then_evict(mount, bucket, proxy):
    files = DATASET | {"data/large": content(9 * MIB), "data/empty": b""}
    size = sum(map(len, files.values()))
    bucket.put_many(files | {"other": b"other"})
    fs = mount()

    report = fs.json("warm", fs / "data", fs / "data/0")
    assert (report["state"], report["files"], report["bytes"]) == ("done", len(files), size)
    fs.run("warm", fs / "data")
    assert read_tree(fs.path / "data") == {key[5:]: value for key, value in files.items()}
    assert proxy.bytes_downloaded("data/*") == size

    assert "Evicted 14 files" in fs.run("evict", fs / "data").stdout
    assert cached(fs, "data") == 0
    assert bucket.files("data/") == files


def test_warm_follows_links_to_files(mount, bucket):
    bucket.put("blobs/abc", b"weights")
    fs = mount()
    (fs / "snapshot").mkdir()
    (fs / "snapshot/model").symlink_to("../blobs/abc")
    (fs / "snapshot/dangling").symlink_to("nowhere")
    (fs / "snapshot/cycle").symlink_to(".")
    fs.run("warm", fs / "snapshot")
    assert cached(fs, "blobs") == len(b"weights")


def test_warm_takes_a_list_as_people_write_it(mount, bucket, scratch):
    bucket.put_many(DATASET)
    fs = mount()
    lines = [
        "# the first epoch",
        f"{fs}/data/0/0.bin",
        "",
        "  data/1/1.bin ",
        '"./data/2/2.bin"',
        "pcache:///data/0/3.bin",
        f"{bucket.url}/data/1/4.bin",
        "data/1/1.bin",
    ]
    for encoding in ["utf-8-sig", "utf-16"]:
        (scratch / "list").write_bytes("\r\n".join(lines).encode(encoding))
        assert fs.json("warm", "--list", scratch / "list")["files"] == 5
    assert cached(fs) == 5 * 20 * KIB

    assert fs.json("evict", "--list", "-", fs / "data/0", input="0.bin\0003.bin\0")["files"] == 2
    assert cached(fs) == 3 * 20 * KIB


def test_a_list_names_its_bad_entries_and_does_the_rest(mount, bucket, scratch):
    bucket.put_many(DATASET)
    fs = mount()
    entries = ["data/absent", "data/0/0.bin", str(scratch), "x" * 300]
    done = fs.run("warm", "--list", "-", input="\n".join(entries), check=False)
    assert done.returncode == 1
    assert all(name in done.stderr for name in ["data/absent", f"{scratch}:", "x" * 300])
    assert cached(fs) == 20 * KIB

    assert "lists no paths" in fs.run("warm", "--list", "-", input="\n", check=False).stderr
    assert "absent.txt" in fs.run("warm", "--list", scratch / "absent.txt", check=False).stderr


def test_a_failed_listing_or_read_fails_the_job_by_path(mount, bucket, proxy):
    bucket.put_many(DATASET)
    fs = mount()
    proxy.on("list", query={"prefix": "data/1/"}).fail(403, "AccessDenied")
    proxy.on("get", key="data/2/5.bin").fail(403, "AccessDenied")
    done = fs.run("warm", fs / "data", "--json", check=False)
    assert done.returncode == 1
    failed = sorted(failure["path"] for failure in json.loads(done.stdout)["failures"])
    assert failed == ["/data/1", "/data/2/5.bin"]
    assert cached(fs, "data/0") == 4 * 20 * KIB
    assert fs.run("du", fs / "data", check=False).returncode == 1


def test_a_job_gives_up_on_an_origin_that_is_down(mount, bucket, proxy):
    bucket.put("d/file", b"file")
    fs = mount()
    proxy.down()
    names = "\n".join(f"d/{i}" for i in range(2000))
    report = fs.json("warm", "--list", "-", input=names, check=False)
    assert report["state"] == "failed"
    assert report["failed"] < 2000
    assert "stopped early" in report["failures"][-1]["error"]


def test_pins_hold_and_leave_no_room(mount, bucket):
    bucket.put_many(
        {f"{name}/{i}": content(4 * MIB, f"{name}{i}") for name in "ab" for i in range(10)}
    )
    fs = mount("--cache-size", "64M")
    too_much = fs.run("warm", fs, check=False)
    assert too_much.returncode == 1
    assert "--cache-size" in too_much.stderr

    fs.run("pin", fs / "a")
    fs.remount()
    assert fs.json("evict", fs / "a")["kept_bytes"] == 40 * MIB
    for command in ["warm", "pin"]:
        crowded = fs.run(command, fs / "b", check=False)
        assert crowded.returncode == 1
        assert str(fs / "b") in crowded.stderr
    assert cached(fs, "a") == 40 * MIB

    fs.run("unpin", fs / "a/0")
    assert fs.json("du", fs / "a")[0]["pinned_bytes"] == 36 * MIB
    fs.run("unpin", "--all")
    fs.run("evict", fs)
    assert cached(fs) == 0


def test_a_job_resumes_after_a_crash(mount, bucket, proxy):
    bucket.put_many(DATASET)
    fs = mount()
    held = proxy.on("get", key="data/1/*").hold()
    job = fs.json("warm", fs / "data", "--detach")["id"]
    held.wait()
    assert [(j["id"], j["state"]) for j in fs.json("job", "ls")] == [(job, "running")]
    fs.kill()
    held.release()

    fs.start()
    assert fs.json("job", "wait", job)["files"] == len(DATASET)
    assert cached(fs) == len(DATASET) * 20 * KIB
    assert "done" in fs.run("job", "ls").stdout


def test_cancelling_frees_the_runner(mount, bucket, proxy):
    bucket.put_many(DATASET)
    fs = mount()
    proxy.on("get", key="data/1/*").hold()
    stuck = fs.json("pin", fs / "data/1", "--detach")["id"]
    behind = fs.json("pin", fs / "data/0", "--detach")["id"]
    wait_until(lambda: [j["state"] for j in fs.json("job", "ls")] == ["running", "queued"])

    fs.run("job", "cancel", stuck)
    assert "cancelled" in fs.run("job", "wait", stuck, check=False).stderr
    fs.run("job", "wait", behind)
    assert "already ended" in fs.run("job", "cancel", behind).stdout
    assert fs.run("job", "wait", 99, check=False).returncode == 1
    assert fs.run("job", "wait", "last", check=False).returncode == 2


def test_a_terminal_shows_progress_and_an_interrupt_leaves_the_job(mount, bucket, proxy):
    bucket.put_many(DATASET)
    fs = mount()
    held = proxy.on("get", key="data/1/*").hold()
    terminal, inside = pty.openpty()
    command = [fs.binary, "warm", fs / "data"]
    with subprocess.Popen(command, env=fs.env, stderr=inside) as warm:
        os.close(inside)
        shown = b""
        while b"warming 8/12 files" not in shown:
            shown += os.read(terminal, 4096)
        warm.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):
            while chunk := os.read(terminal, 4096):
                shown += chunk
    os.close(terminal)
    assert warm.returncode == 1
    assert b"pcache job cancel 1" in shown
    held.release()
    assert fs.run("job", "wait", 1).stderr == ""


def test_refresh_takes_trees_files_and_new_names(mount, bucket):
    bucket.put_many({"d/e/old": b"1", "d/e/gone": b"2", "top": b"3"})
    fs = mount("--refresh", "1h")
    read_tree(fs.path)

    bucket.put_many({"d/e/old": b"4", "d/f/new": b"5"})
    bucket.delete("d/e/gone")
    fs.run("refresh", fs / "d")
    assert read_tree(fs.path / "d") == {"e/old": b"4", "f/new": b"5"}

    bucket.put_many({"top": b"6", "d/g/h": b"7"})
    bucket.delete("d/e/old")
    fs.run("refresh", fs / "top", fs / "d/g/h", fs / "d/e/old")
    assert read_tree(fs.path) == {"top": b"6", "d/f/new": b"5", "d/g/h": b"7"}
    assert fs.run("refresh", fs / "never", check=False).returncode == 1


def test_persist_waits_for_its_path_and_says_why_it_cannot(mount, bucket, proxy):
    fs = mount("--upload-delay", "1h")
    denied = proxy.on("put", key="b").fail(403, "AccessDenied")
    (fs / "a").write_bytes(b"a")
    (fs / "b").write_bytes(b"b")
    assert fs.json("persist", fs / "a")[0]["persisted"]
    assert bucket.get("a") == b"a"

    done = fs.run("persist", fs, "--timeout", "1s", check=False)
    assert done.returncode == 1
    assert f"{fs}/b" in done.stderr
    assert "AccessDenied" in done.stderr
    assert [item["path"] for item in fs.status()["pending"]["items"]] == ["/b"]
    denied.release()
    fs.run("persist")
    assert bucket.get("b") == b"b"


def test_a_conflict_fails_persist_until_it_is_cleared(mount, bucket):
    bucket.put_many({"d/file": b"old", "clean/file": b"clean"})
    fs = mount("--upload-delay", "1h")
    (fs / "d/file").write_bytes(b"ours")
    bucket.put("d/file", b"theirs")
    done = fs.run("persist", fs / "d", check=False)
    assert done.returncode == 1
    assert "conflict" in done.stderr
    fs.run("persist", fs / "clean")
    assert "conflict" in fs.run("status", "--clear-incidents").stdout
    fs.run("persist", fs / "d")


def test_cache_only_paths_are_set_listed_and_removed(mount, bucket):
    fs = mount()
    (fs / "tmp").mkdir()
    assert fs.run("policy", "set", fs / "tmp", check=False).returncode == 2
    fs.run("policy", "set", fs / "tmp", "--cache-only")
    (fs / "tmp/file").write_bytes(b"file")
    fs.remount()
    assert fs.json("policy", "ls") == [
        {
            "path": "/tmp",
            "cache_only": True,
            "read_only": False,
            "evict_after_ns": 0,
            "delete_after_ns": 0,
        }
    ]
    assert bucket.keys() == []

    fs.run("policy", "rm", fs / "tmp")
    fs.persist()
    assert bucket.files() == {"tmp/file": b"file"}
    assert fs.run("policy", "rm", fs / "tmp", check=False).returncode == 1
