import pytest
from mlflow.utils.rest_utils import get_workspace_client

OAUTH = {"AUTH_TYPE": "oauth-m2m", "CLIENT_ID": "simulator-client", "CLIENT_SECRET": "simulator-secret"}


@pytest.fixture
def gateway(gateway, monkeypatch):
    """Also points Databricks' libraries at the proxy. They sign in by OAuth, through its relay."""

    async def start(*arguments, **route):
        api = await gateway(*arguments, **route)
        for name, value in (OAUTH | {"HOST": api.url}).items():
            monkeypatch.setenv(f"DATABRICKS_{name}", value)
        # mlflow keeps a client, and its token, for each host. A port can come round again.
        get_workspace_client.cache_clear()
        return api

    return start
