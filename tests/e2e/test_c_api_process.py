"""libpcache in someone else's process: fork, signals, exit, and a daemon that comes and goes."""

import contextlib
import subprocess

import pytest

from support import KIB, MIB, content, wait_until
from support.capi import REPOSITORY, compile_c

# The small one is read through a socket, and the large one by descriptor.
FILES = {"small/file": content(100 * KIB, "small"), "large/file": content(2 * MIB, "large")}


@pytest.fixture(scope="module")
def program(binary, tmp_path_factory):
    return compile_c(binary, REPOSITORY / "tests/e2e/c/host.c", tmp_path_factory.mktemp("host"))


class Host:
    """Runs the scenarios of c/host.c against one PCache, whose origin has FILES under `top`."""

    def __init__(self, program, scratch, pcache, env, top):
        self.pcache = pcache
        self.top = top
        self.env = env
        self._program = program
        self._copy = scratch / "expected"

    def fold(self, size):
        self.pcache.run("dataset", "create", size, f"{self.top}/{size}")

    @contextlib.contextmanager
    def start(self, scenario, size, dataset=False):
        self._copy.write_bytes(FILES[f"{size}/file"])
        command = [self._program, scenario, f"{self.top}/{size}/file", self._copy]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(command + [size] * dataset, env=self.env, text=True, **pipes) as host:
            try:
                yield host
                assert host.communicate(timeout=200) == ("", "")
                assert host.returncode == 0
            finally:
                host.kill()

    def run(self, *args, **options):
        with self.start(*args, **options):
            pass


@contextlib.contextmanager
def turn(host, request):
    assert host.stdout.readline() == f"{request}\n", host.stderr.read()
    yield
    print(file=host.stdin, flush=True)


@pytest.fixture
def node(program, scratch, mount, bucket):
    bucket.put_many(FILES)
    fs = mount()
    env = fs.env | {"PCACHE_CLUSTER": str(fs), "CACHE": str(fs.state / "cache")}
    return Host(program, scratch, fs, env, "pcache://")


@pytest.fixture
def tls_cluster(program, scratch, new_cluster, bucket):
    bucket.put_many(FILES)
    cluster = new_cluster().start(workers=2, master_flags=["--tls"], worker_flags=["--tls"])
    cluster.link("/data", bucket.url, endpoint=bucket.endpoint)
    env = cluster.client_env() | {"PCACHE_CLUSTER": cluster.address, "PCACHE_TLS": "1"}
    return Host(program, scratch, cluster, env, "pcache:///data")


@pytest.fixture(params=["node", "tls_cluster"])
def anywhere(request):
    return request.getfixturevalue(request.param)


def test_children_forked_from_a_busy_parent_go_on_and_leave_it_alone(anywhere):
    anywhere.fold("small")
    anywhere.run("fork-under-load", "small", dataset=True)


def test_a_child_cannot_touch_or_end_what_its_parent_is_writing(anywhere):
    anywhere.run("fork-while-writing", "small")
    assert anywhere.pcache.run("cat", f"{anywhere.top}/small/file.new").stdout == "before after"


def test_local_data_comes_from_the_caches_own_files_which_a_child_does_not_hold(node):
    node.fold("large")
    node.pcache.run("warm", "pcache:///large")
    node.run("fork-with-loans", "large")
    node.run("fork-with-loans", "large", dataset=True)


def test_a_child_never_gets_another_version_of_a_file(node, bucket):
    with node.start("fork-after-replacement", "small") as host, turn(host, "replace it"):
        bucket.put("small/file", content(100 * KIB, "other"))
        node.pcache.run("refresh", "pcache:///small")


def test_a_child_never_gets_another_dataset_of_the_same_name_and_number(node):
    node.fold("small")
    with node.start("fork-after-replacement", "small", True) as host, turn(host, "replace it"):
        node.pcache.run("dataset", "rm", "small", "--all")
        node.fold("small")
        assert (node.pcache / ".datasets/small/v1/file").exists()


def test_signals_stay_the_programs_and_descriptors_close_on_exec(anywhere):
    anywhere.run("look-at-threads", "small")


def test_exit_is_clean_with_handles_open_and_threads_in_calls(anywhere):
    for _ in range(3):
        anywhere.run("exit-under-load", "small")


@pytest.mark.parametrize("size", ["small", "large"])
def test_handles_outlive_the_daemon(node, size):
    fs = node.pcache
    node.fold(size)
    fs.run("warm", f"pcache:///{size}")
    with node.start("outlive-daemon", size, dataset=True) as host:
        with turn(host, "kill it"):
            fs.kill()
        with turn(host, "start it"):
            fs.start()
    wait_until((fs / f"{size}/file.new").exists)
    assert (fs / f"{size}/file.new").read_bytes() == b"before after"
