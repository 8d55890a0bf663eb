"""The servers start slowly, so each is shared by the tests of a session and reset for each."""

import contextlib
import subprocess

import pytest

from tests.cli.doctoring import doctor  # noqa: F401
from tests.vendors.vendor import PYTHON, Vendor

HOW_TO_GET_IT = "{} is not installed: run tests/vendors/run, or install the files in tests/vendors/requirements"


@pytest.fixture(scope="session")
def shared_vendor(missing):
    started = {}

    def get(name, package, database=None):
        if (name, database) not in started:
            probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({package!r}))"
            if subprocess.run([PYTHON, "-c", probe]).returncode:
                missing(HOW_TO_GET_IT.format(package))
            started[name, database] = exits.enter_context(Vendor(name, database))
        vendor = started[name, database]
        vendor.answer_by_itself()
        vendor.start()
        return vendor

    with contextlib.ExitStack() as exits:
        yield get


@pytest.fixture
def chosen_store(request, store):
    """`[store]` settings for a test with the parameter `store`."""
    return request.getfixturevalue("postgres_store") if store == "postgres" else {}


@pytest.fixture
def durable(shared_vendor):
    """DurableAgentServer with its store in memory. The only one that is quick to install."""
    return shared_vendor("durable", "databricks_agentkit")


@pytest.fixture
def durable_on_postgres(cluster, shared_vendor):
    """DurableAgentServer as it is deployed: its runs outlive a crash."""
    return shared_vendor("durable", "databricks_ai_bridge", cluster.url)


@pytest.fixture
def long_running(cluster, shared_vendor):
    return shared_vendor("long_running", "databricks_ai_bridge", cluster.url)
