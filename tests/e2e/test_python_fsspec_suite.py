"""fsspec's own tests of a file system."""

import uuid

import pytest
from fsspec.tests import abstract

from support.python import file_system


@pytest.fixture(scope="module")
def connected(shared_mount):
    return file_system(shared_mount)


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, connected):
        return connected

    @pytest.fixture
    def fs_path(self):
        return f"/{uuid.uuid4().hex}"


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass
