import openai
import pytest


@pytest.fixture
def connect(stack, simulator, start_proxy):
    """Starts a proxy before the simulator. Gives a stock client, with its default retries, and the plain Api."""

    async def start(**settings):
        api = await start_proxy(simulator, **settings)
        client = openai.AsyncOpenAI(base_url=f"{api.url}/serving-endpoints", api_key="token")
        return await stack.enter_async_context(client), api.using("token")

    return start


@pytest.fixture
async def client(connect):
    return (await connect())[0]
