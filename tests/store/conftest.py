import pytest

from proxy.config import settings
from proxy.store import open_store
from tests.support.stores import laid_out


@pytest.fixture
def open_with(stack):
    async def opened(**config):
        store = await open_store(settings.Store.model_validate(config))
        stack.push_async_callback(store.database.close)
        return store

    return opened


@pytest.fixture(params=["sqlite", "postgres"])
def config(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_store")
    return {"url": f"sqlite:///{tmp_path}/longtask.db"}


@pytest.fixture
async def store(open_with, config):
    return await open_with(**await laid_out(config))
