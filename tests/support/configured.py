"""Proxies from whole settings, for what `start_proxy` has no argument for: webhooks, and a reload."""

from proxy.app import running
from proxy.config.settings import Settings
from tests.support.api import Api
from tests.support.ports import free_port
from tests.support.processes import toml_of
from tests.support.stores import laid_out


async def in_process(stack, http, store, environ, **tables):
    """The Api has the `proxy`, and `reload(**tables)`, which replaces those tables."""
    tables = {"server": {"port": 0}, "store": await laid_out(store)} | tables
    proxy = await stack.enter_async_context(running(Settings.model_validate(tables), environ))
    api = Api(http, proxy.url)
    api.proxy, api.reload = proxy, lambda **new: proxy.reload(Settings.model_validate(tables | new), environ)
    return api


def as_process(servers, environ, **tables):
    """The Server has its `config` file, and the `tables` that are in it."""
    tables = {"server": {"port": free_port()}} | tables
    config = servers.folder / f"{tables['server']['port']}.toml"
    config.write_text(toml_of(tables))
    server = servers.command("serve", "--config", config, environ=environ)
    server.config, server.tables = config, tables
    return server
