"""Fixtures for tests of the whole product. PCACHE_BIN names the binary under test."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import Bucket, Cluster, Mount, Proxy, digest  # noqa: E402
from support.gateway import Site  # noqa: E402
from support.mount import run_pcache  # noqa: E402
from support.netns import namespace_obstacle  # noqa: E402
from support.s3_server import ACCESS_KEY, REGION, SECRET_KEY, S3Server  # noqa: E402

_REPOSITORY = Path(__file__).resolve().parents[2]
_BINARY = Path(os.environ.get("PCACHE_BIN", _REPOSITORY / "build/release/bin/pcache")).resolve()
_MOUNTS = pytest.StashKey[list[Mount]]()
_CLUSTERS = pytest.StashKey[list[Cluster]]()
_DAEMON_DEADLINE_SECONDS = 180
_LONGEST_BYTES_TO_DIFF = 200
_SHARED_DAEMON_DEADLINE_SECONDS = 900

# The Python package that was built with the binary.
sys.path.insert(0, str(_BINARY.parents[1] / "python"))


@pytest.fixture(scope="session", autouse=True)
def _own_settings_only() -> Iterator[None]:
    """Keeps the developer's credentials, proxies and PCache settings out of every test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            own = name.startswith(("AWS_", "AZURE_", "PCACHE_", "MINIO_"))
            if own or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="session")
def binary() -> Path:
    if not _BINARY.is_file():
        pytest.fail(f"{_BINARY} is missing: run scripts/build, or set PCACHE_BIN", pytrace=False)
    return _BINARY


@pytest.fixture(scope="session")
def s3_server() -> Iterator[S3Server]:
    """One server for each pytest process."""
    with tempfile.TemporaryDirectory(prefix="pcache-s3-") as directory:
        server = S3Server(Path(directory))
        yield server
        server.stop()


@pytest.fixture
def bucket(s3_server: S3Server) -> Bucket:
    return Bucket(s3_server)


@pytest.fixture
def proxy(s3_server: S3Server) -> Iterator[Proxy]:
    """A test that asks for this has its mounts reach the bucket through it."""
    with contextlib.closing(Proxy(s3_server.port)) as proxy:
        yield proxy
    assert not proxy.errors, f"a proxy rule raised:\n{proxy.errors[0]}"


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    directory = Path(tempfile.mkdtemp(prefix="pcache-")).resolve()
    directory.chmod(0o755)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture
def scratch() -> Iterator[Path]:
    """Like tmp_path, but short enough to hold sockets, open to other users, and removed."""
    with _scratch() as directory:
        yield directory


def _environment(scratch: Path) -> dict[str, str]:
    home, runtime = scratch / "home", scratch / "run"
    home.mkdir()
    runtime.mkdir(mode=0o700)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    return inherited | {
        "HOME": str(home),
        "XDG_RUNTIME_DIR": str(runtime),
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": REGION,
    }


@pytest.fixture
def env(scratch: Path) -> dict[str, str]:
    """The environment of every pcache process: the server's credentials and a private home."""
    return _environment(scratch)


@pytest.fixture
def pcache(binary: Path, env: dict[str, str]) -> Callable:
    """Runs a command that needs no mount: `pcache("--help")`, `pcache("x", check=False)`."""
    return functools.partial(run_pcache, binary, env=env)


@pytest.fixture
def mount(
    request: pytest.FixtureRequest, binary: Path, scratch: Path, env: dict[str, str]
) -> Iterator[Callable[..., Mount]]:
    """Makes mounts, each with a state of its own: `fs = mount("--read-only")`.

    `source` is the test's bucket unless given. An s3:// source gets `--endpoint`: the proxy's if
    the test uses one, else the server's; `endpoint=""` leaves the flag out. `environment` adds
    variables, or removes those set to None. With `start=False` the caller starts it.
    """
    mounts = request.node.stash.setdefault(_MOUNTS, [])
    # Asking now makes the proxy outlive the mounts.
    proxy = request.getfixturevalue("proxy") if "proxy" in request.fixturenames else None

    def make(
        *flags: object,
        source: str | Path | None = None,
        endpoint: str | None = None,
        environment: dict[str, str | None] | None = None,
        start: bool = True,
        foreground: bool = False,
        deadline: float = _DAEMON_DEADLINE_SECONDS,
    ) -> Mount:
        source = str(request.getfixturevalue("bucket").url if source is None else source)
        if endpoint is None and source.startswith("s3://"):
            endpoint = (proxy or request.getfixturevalue("s3_server")).endpoint
        if endpoint:
            flags = ("--endpoint", endpoint, *flags)
        variables = {k: v for k, v in (env | (environment or {})).items() if v is not None}
        made = Mount(binary, scratch / f"node{len(mounts)}", source, flags, variables, deadline)
        mounts.append(made)
        cleanup.callback(made.close)
        return made.start(foreground=foreground) if start else made

    with contextlib.ExitStack() as cleanup:
        yield make
    assert not any(made.hung for made in mounts), "a daemon outlived its deadline and was killed"
    assert not any(made.crashed for made in mounts), "a daemon crashed"


@pytest.fixture(scope="module")
def shared_mount(binary: Path, s3_server: S3Server) -> Iterator[Mount]:
    """A one-node mount of a bucket of its own, which a module's tests share."""
    with _scratch() as home:
        source, flags = Bucket(s3_server).url, ("--endpoint", s3_server.endpoint)
        env, deadline = _environment(home), _SHARED_DAEMON_DEADLINE_SECONDS
        with contextlib.closing(Mount(binary, home / "node", source, flags, env, deadline)) as made:
            yield made.start()
            assert made.running, f"the daemon ended by itself:\n{made.log_tail()}"


def _clusters(request: pytest.FixtureRequest, binary: Path) -> Iterator[Callable[..., Cluster]]:
    clusters = request.node.stash[_CLUSTERS] = []

    def make(namespaces: bool = False) -> Cluster:
        if namespaces and (obstacle := namespace_obstacle()):
            pytest.skip(f"NOT RUN: network namespaces need root, iproute2 and nftables: {obstacle}")
        home = cleanup.enter_context(_scratch())
        made = cleanup.enter_context(Cluster(binary, home, _environment(home), namespaces))
        clusters.append(made)
        return made

    with contextlib.ExitStack() as cleanup:
        yield make
        casualties = [made.casualties() for made in clusters]
    assert not any(casualties), "processes ended or hung by themselves:\n" + "\n".join(
        f"--- {name}\n{log}" for each in casualties for name, log in each.items()
    )


@pytest.fixture
def new_cluster(request: pytest.FixtureRequest, binary: Path) -> Iterator[Callable[..., Cluster]]:
    """Makes empty clusters: `new_cluster().start(workers=3)`, `new_cluster(namespaces=True)`.

    The test fails if a server or mount of theirs ends, unless it ended that or waited for its end.
    """
    if "proxy" in request.fixturenames:
        request.getfixturevalue("proxy")  # Asking now makes it outlive the clusters.
    yield from _clusters(request, binary)


@pytest.fixture(scope="module")
def new_shared_cluster(
    request: pytest.FixtureRequest, binary: Path
) -> Iterator[Callable[..., Cluster]]:
    """The same, for a fixture that a module's tests share."""
    yield from _clusters(request, binary)


@pytest.fixture(scope="module")
def site(new_shared_cluster: Callable[..., Cluster], s3_server: S3Server) -> Site:
    """A cluster with gateways, which a module's tests share."""
    return Site(new_shared_cluster().start(workers=2), Bucket(s3_server))


@pytest.fixture
def small_disk(scratch: Path) -> Iterator[Path]:
    """An ext4 file system of 64 MiB, on a loop device."""
    image, directory = scratch / "disk.img", scratch / "disk"
    directory.mkdir()
    if os.geteuid() != 0 or not Path("/dev/loop-control").exists():
        pytest.skip("NOT RUN: a disk of its own needs root and loop devices")
    subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", image, "64M"], check=True)
    subprocess.run(["mount", "-o", "loop", image, directory], check=True)
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.fixture
def serve(
    new_cluster: Callable[..., Cluster], bucket: Bucket, proxy: Proxy
) -> Callable[..., Cluster]:
    """Starts a cluster with the bucket linked at /data, through the proxy.

    In `serve("--copies", 3, workers=4)` the flags are the link's, and the options are those of
    `Cluster.start`, and `namespaces`.
    """

    def make(*flags: object, namespaces: bool = False, **options: object) -> Cluster:
        cluster = new_cluster(namespaces).start(**options)
        cluster.link("/data", bucket.url, *flags, endpoint=proxy.endpoint)
        return cluster

    return make


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item):
    """Adds the daemons' logs to the report of a failed test."""
    report = yield
    if report.failed:
        for made in item.stash.get(_MOUNTS, []):
            report.sections.append((f"log of the daemon at {made.path}", made.log_tail()))
        clusters = [made for node in item.listchain() for made in node.stash.get(_CLUSTERS, [])]
        for cluster in clusters:
            report.sections += [(f"log of {name}", log) for name, log in cluster.logs().items()]
    return report


def pytest_assertrepr_compare(op: str, left: object, right: object) -> list[str] | None:
    """Says where long contents differ, in place of a diff that would take minutes."""
    if op != "==" or not isinstance(left, bytes) or not isinstance(right, bytes):
        return None
    if max(len(left), len(right)) <= _LONGEST_BYTES_TO_DIFF:
        return None
    offset = len(os.path.commonprefix([left, right]))
    return [
        f"({digest(left)}) == ({digest(right)})",
        f"from offset {offset}: {left[offset : offset + 16]!r} != {right[offset : offset + 16]!r}",
    ]


def pytest_report_header() -> list[str]:
    server = "MinIO" if shutil.which("minio") else "MOTO, AN IMITATION (minio is not on PATH)"
    return [f"binary: {_BINARY}", f"S3 server: {server}"]
