import pytest

from tests.support.configured import in_process
from tests.support.receiver import ENVIRON, receiving


@pytest.fixture
async def receiver(stack):
    return await stack.enter_async_context(receiving())


@pytest.fixture
def start_with(stack, http, store_settings):
    def start(upstream, *webhooks, store=None, routes=(), **route):
        routes = [{"upstream": upstream.url, **route}, *routes]
        return in_process(stack, http, store or store_settings, ENVIRON, routes=routes, webhooks=list(webhooks))

    return start
