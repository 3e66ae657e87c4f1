"""Listings: what they cost, how they fail, and how they fold."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import KIB, content, listing_response, read_tree, wait_until, write_tree


def serve_pages(proxy, prefix, pages):
    """Makes up the listing of `prefix` from pages of names. The token is the page's number."""

    def page(request):
        number = int(request.query.get("continuation-token", 0))
        following = str(number + 1) if number + 1 < len(pages) else None
        return listing_response(request, [(prefix + n, 1) for n in pages[number]], (), following)

    return proxy.on("list", query={"prefix": prefix}).respond(page)


def numbered_pages(count, size):
    return [[f"sample-{p * size + i:08}.jpg" for i in range(size)] for p in range(count)]


def walk_and_stat(root):
    """The number of files under `root`."""
    found = subprocess.run(
        ["find", root, "-type", "f", "-printf", "%s\n"], capture_output=True, check=True
    )
    return len(found.stdout.splitlines())


def most_at_once(requests):
    """The greatest number of these requests that were in flight together."""
    return max(sum(r.arrived <= at.arrived < r.answered for r in requests) for at in requests)


def inode_numbers(root):
    return {str(path.relative_to(root)): path.lstat().st_ino for path in root.rglob("*")}


def test_odd_keys_are_hidden_and_reported(mount, bucket, proxy):
    bucket.put("d/ok", b"ok")
    long_key = "d/" + "n" * 300

    # MinIO refuses such keys, so they are added to its listing the way S3 would show them.
    def add_odd_keys(request, real):
        page = listing_response(request, [("d/.", 1), (long_key, 1)], ["d/../", "d/./", "d//"]).body
        entries = page[page.index(b"<Contents>") : page.index(b"</ListBucketResult>")]
        real.body = real.body.replace(b"<Contents>", entries + b"<Contents>", 1)

    odd = proxy.on("list", query={"prefix": "d/"}).rewrite_response(add_odd_keys)
    fs = mount()
    assert read_tree(fs.path) == {"d/ok": b"ok"}
    assert os.listdir(fs / "d") == ["ok"]
    assert odd.hits > 0
    hidden = " ".join(f"{i['path']} {i['detail']}" for i in fs.incidents("hidden_key"))
    for key in ["d/../", "d/./", "d//", long_key[:200]]:
        assert key in hidden
    assert not list(fs.state.rglob("nnnn*"))


def test_a_wide_directory_costs_one_request_a_thousand_keys(mount, bucket, proxy):
    bucket.put("wide/sample-00000000.jpg", b"x")
    proxy.on().delay(0.02)
    serve_pages(proxy, "wide/", numbered_pages(10, 1000))
    fs = mount("--refresh", "1h")
    proxy.forget()
    assert walk_and_stat(fs) == 10_000
    assert len(proxy.requests()) <= 10 + 6

    proxy.forget()
    assert walk_and_stat(fs) == 10_000
    fs.run("ls", fs / "wide")
    assert proxy.requests() == []


def test_a_tree_costs_one_request_a_directory_and_they_overlap(mount, bucket, proxy):
    leaves = [f"{a}/{b}/{c}" for a in "abcd" for b in "abcd" for c in "abc"]
    leaves.append("/".join(["deep"] * 12))
    directories = 1 + 4 + 16 + 48 + 12
    bucket.put_many({f"{leaf}/{name}": b"x" for leaf in leaves for name in "xy"})
    proxy.on().delay(0.02)
    fs = mount("--refresh", "1h")
    proxy.forget()
    assert walk_and_stat(fs) == 2 * len(leaves)
    assert len(proxy.requests()) <= directories * 1.2
    assert most_at_once(proxy.requests("list")) >= 3

    fs.remount()
    proxy.forget()
    assert walk_and_stat(fs) == 2 * len(leaves)
    assert proxy.requests("list", "head", "get") == []


def test_the_sidecars_are_listed_while_the_directory_is(mount, bucket, proxy):
    bucket.put("a", b"a")
    fs = mount("--refresh", "1h")
    assert os.listdir(fs.path) == ["a"]
    directory = proxy.on("list", query={"prefix": ""}).hold()
    sidecars = proxy.on("list", query={"prefix": ".pcache/dirs/"}).delay(0)
    with ThreadPoolExecutor() as pool:
        refreshed = pool.submit(fs.run, "refresh", fs.path)
        try:
            directory.wait()
            sidecars.wait()
        finally:
            directory.release()
        refreshed.result()
    assert sidecars.hits == 1


def test_a_lookup_does_not_wait_for_the_listing(mount, bucket, proxy):
    bucket.put("huge/wanted", b"wanted")
    proxy.on("list", query={"prefix": "huge/", "continuation-token": "*"}).hold()
    serve_pages(proxy, "huge/", numbered_pages(2, 1000))
    fs = mount()
    assert (fs / "huge/wanted").read_bytes() == b"wanted"
    assert not (fs / "huge/missing").exists()


def test_a_failed_page_gives_an_error_and_never_part_of_a_listing(mount, bucket, proxy):
    pages = numbered_pages(10, 50)
    bucket.put(f"d/{pages[0][0]}", b"x")
    third = proxy.on("list", query={"continuation-token": "2"}).fail(403, "AccessDenied")
    serve_pages(proxy, "d/", pages)
    fs = mount()
    with pytest.raises(OSError, match=r"Input/output error|Permission denied"):
        os.listdir(fs / "d")
    assert third.hits > 0
    assert fs.run("warm", fs / "d", check=False).returncode == 1

    third.release()
    assert sorted(os.listdir(fs / "d")) == [name for page in pages for name in page]


def test_a_page_that_fails_once_or_is_empty_loses_no_name(mount, bucket, proxy):
    pages = numbered_pages(10, 50)
    pages[4] = pages[5] = []
    bucket.put(f"d/{pages[0][0]}", b"x")
    failed = proxy.on("list", query={"continuation-token": "2"}, times=1).fail()
    cut = proxy.on("list", query={"continuation-token": "7"}, times=1).truncate(900)
    serve_pages(proxy, "d/", pages)
    fs = mount()
    assert sorted(os.listdir(fs / "d")) == [name for page in pages for name in page]
    assert (failed.hits, cut.hits) == (1, 1)


def test_reading_some_small_files_fetches_their_neighbours(mount, bucket, proxy):
    files = {f"class/{i:03}.jpg": content(16 * KIB, i) for i in range(100)}
    bucket.put_many(files)
    fs = mount()
    names = [f"class/{name}" for name in sorted(os.listdir(fs / "class"))]
    for name in names[:10]:
        assert (fs / name).read_bytes() == files[name]

    def fetched():
        return {request.key for request in proxy.requests("get", key="class/*")}

    wait_until(lambda: len(fetched() - set(names[:10])) >= 10, "neighbours to be fetched")
    assert read_tree(fs.path) == files
    assert len(proxy.requests("get", key="class/*")) == len(files)


def test_a_listed_file_costs_tens_of_bytes_and_no_row(mount, bucket, proxy):
    bucket.put("d/sample-00000000.jpg", b"x")
    serve_pages(proxy, "d/", numbered_pages(5, 1000))
    fs = mount()
    assert walk_and_stat(fs) == 5000
    store = fs.status("--store")["store"]
    assert store["folded_entries"] >= 5000
    assert store["rows"] < 10
    assert store["bytes"] <= 60 * 5000


def test_written_files_fold_once_persisted_and_stay_as_they_were(mount, proxy):
    files = {f"d/{i}": content(100, i) for i in range(200)}
    fs = mount()
    write_tree(fs.path, files)
    (fs / "d/0").chmod(0o600)
    assert fs.status("--store")["store"]["rows"] >= len(files)

    def attributes():
        stats = {name: (fs / name).stat() for name in files}
        return {name: (s.st_ino, s.st_mode, s.st_size, s.st_mtime_ns) for name, s in stats.items()}

    before = attributes()
    fs.persist()
    fs.run("refresh", fs)
    store = fs.status("--store")["store"]
    assert store["rows"] < 10
    assert store["folded_entries"] >= len(files)

    fs.remount()
    assert attributes() == before
    assert read_tree(fs.path) == files
    assert proxy.bytes_downloaded("d/*") == 0


def test_inode_numbers_survive_restart_refresh_and_rename(mount, bucket):
    bucket.put_many({"d/cold": b"1", "d/sub/cold": b"2", "top": b"3"})
    fs = mount()
    write_tree(fs.path, {"d/new": b"4", "d/made/new": b"5"})
    before = inode_numbers(fs.path)
    assert len(set(before.values())) == len(before)
    fs.remount()
    assert inode_numbers(fs.path) == before

    (fs / "d").rename(fs / "e")
    (fs / "top").rename(fs / "e/top")
    after = {"e/top" if name == "top" else f"e{name[1:]}": ino for name, ino in before.items()}
    assert inode_numbers(fs.path) == after
    fs.persist()
    fs.run("refresh", fs)
    fs.remount()
    assert inode_numbers(fs.path) == after

    # New objects under the old keys must not get the numbers that moved away.
    bucket.put_many({"top": b"6", "d/cold": b"7"})
    fs.run("refresh", fs)
    numbers = inode_numbers(fs.path)
    assert len(set(numbers.values())) == len(numbers) == len(after) + 3
