import asyncio
import secrets
import sys

import asyncpg
import pytest
import trustme

from proxy.config.settings import Store
from proxy.store import open_store
from proxy.store.database import StoreSetupError, StoreUnavailableError
from proxy.store.migrations import FORMAT
from tests.store.stock import add, batch, entry, numbers, take, update
from tests.support.postgres import PROXY, Cluster, free_port

LOCK = "SELECT 1 FROM turns WHERE id = 't' FOR UPDATE"


@pytest.fixture
def config(postgres_store):
    return postgres_store


@pytest.fixture
def connect(cluster, config, stack):
    async def connection(name=PROXY):
        given = {"search_path": config["schema"], "application_name": name}
        opened = await asyncpg.connect(cluster.url, server_settings=given)
        stack.callback(opened.terminate)
        return opened

    return connection


@pytest.fixture
async def role(cluster):
    """A role that signs in with the password "first" and may not create schemas, and settings for its own schema."""
    name = f"role_{secrets.token_hex(6)}"
    await cluster.fetch(f"CREATE ROLE {name} LOGIN PASSWORD 'first'")
    await cluster.fetch(f"CREATE SCHEMA {name} AUTHORIZATION {name}")
    cluster.require_password(name)
    return {"url": cluster.url.replace("postgres@", f"{name}@"), "schema": name}


async def test_an_uncommitted_stop_fences_its_turn_and_holds_up_no_other(store, connect):
    await add(store, "t")
    await add(store, "other")
    stopper = await connect()
    async with stopper.transaction():
        await stopper.execute(LOCK)
        await stopper.execute("UPDATE turns SET epoch = 2, holder = 'b' WHERE id = 't'")
        refusals = await store.database.append([batch("t", 1, 1, entry("m1")), batch("other", 1, 1)])
        assert (refusals, await numbers(store, "other")) == ({("t", 1): "locked"}, [0, 1])
    assert await store.database.append([batch("t", 1, 1, entry("m1"))]) == {("t", 1): "lost"}
    assert (await numbers(store, "t"), await store.entries.of_turn("t")) == ([0], [])


async def test_a_turn_that_was_only_locked_takes_its_events_afterwards(store, connect):
    await add(store, "t")
    steerer = await connect()
    async with steerer.transaction():
        await steerer.execute(LOCK)
        assert await store.database.append([batch("t", 1, 1)]) == {("t", 1): "locked"}
    assert await store.database.append([batch("t", 1, 2)]) == {}
    assert await numbers(store, "t") == [0, 1, 2]


@pytest.mark.parametrize("within_a_statement", [False, True])
async def test_an_instance_that_freezes_with_a_turn_locked_does_not_keep_it(
    open_with, config, store, within_a_statement
):
    await add(store, "t")
    locked = asyncio.Event()

    async def freeze(session):
        await session.fetch(LOCK)
        if within_a_statement:
            # Between preparing and running, the server does not count the session as idle.
            await session._connection.prepare("SELECT 1")
        locked.set()
        await asyncio.Future()

    frozen = asyncio.create_task((await open_with(**config)).database.write(freeze))
    await locked.wait()
    assert (await take(store, "t")).holder == "b"
    assert not frozen.done()
    frozen.cancel()


async def test_another_programs_lock_is_left_alone_and_leaves_no_queue_behind(store, connect, cluster):
    await add(store, "t")
    administrator = await connect("psql")
    async with administrator.transaction():
        await administrator.execute(LOCK)
        with pytest.raises(StoreUnavailableError, match="lock timeout"):
            await take(store, "t")
        assert await cluster.fetch("SELECT 1 FROM pg_locks WHERE NOT granted") == []


async def test_other_instances_are_woken_also_after_their_connections_were_cut(open_with, config, store, cluster):
    await add(store, "t")
    listener, woken = (await open_with(**config)).database, asyncio.Queue()
    for _ in range(2):
        await listener.listen(woken.put_nowait)
        await update(store, "t", nudged=True)
        assert await woken.get() == "t"
        await cluster.cut_connections()


async def test_replicas_that_start_together_migrate_once(open_with, config, connect):
    replicas = await asyncio.gather(*(open_with(**config) for _ in range(6)))
    await add(replicas[0], "t")
    assert all([await each.turns.get("t") for each in replicas])
    versions = [row[0] for row in await (await connect()).fetch("SELECT version FROM longtask_migrations")]
    assert versions == [FORMAT]


async def test_schemas_keep_deployments_apart(open_with, config, store, cluster):
    await add(store, "t")
    # A reserved word, too.
    assert await (await open_with(url=config["url"], schema="user")).turns.get("t") is None
    assert await cluster.fetch("SELECT 1 FROM pg_tables WHERE schemaname = 'public'") == []


async def test_a_user_may_be_an_email_address_as_lakebase_shows_it(open_with, config, cluster):
    await cluster.fetch('CREATE ROLE "ada@example.com" LOGIN SUPERUSER')
    store = await open_with(**config | {"url": cluster.url.replace("postgres@", "ada@example.com:p@ss@")})
    assert (await store.database.fetch("SELECT current_user"))[0][0] == "ada@example.com"


async def test_a_schema_from_a_newer_release_is_refused(open_with, config, store, connect):
    await (await connect()).execute("INSERT INTO longtask_migrations VALUES (999)")
    with pytest.raises(StoreSetupError, match="format 999, from a newer release"):
        await open_with(**config)


async def test_a_schema_with_another_programs_table_is_refused_and_left_as_it_was(open_with, config, connect):
    other = await connect()
    await other.execute(f"CREATE SCHEMA {config['schema']}; CREATE TABLE events (day date)")
    with pytest.raises(StoreSetupError, match='"events" already exists'):
        await open_with(**config)
    assert await other.fetchval("SELECT count(*) FROM pg_tables WHERE schemaname = $1", config["schema"]) == 1


async def test_password_command_runs_again_only_when_its_password_has_expired(open_with, role, cluster, tmp_path):
    password, runs = tmp_path / "the password", tmp_path / "runs"
    password.write_text("first\n")
    store = await open_with(**role, password_command=f"""sh -c 'echo >> {runs}; cat "{password}"'""")
    await asyncio.gather(*(add(store, f"t{n}") for n in range(8)))
    assert runs.read_text() == "\n"
    await cluster.fetch(f"ALTER ROLE {role['schema']} PASSWORD 'second'")
    password.write_text("second\r\n")
    await cluster.cut_connections()
    assert all(await asyncio.gather(*(store.turns.get(f"t{n}") for n in range(8))))
    assert runs.read_text() == "\n\n"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("no-such-program", "password_command cannot be run: No such file"),
        ("echo 'unclosed", "password_command cannot be run: No closing quotation"),
        ([sys.executable, "-c", "print('hunter2'); exit(3)"], "gave no password .exit status 3"),
        ("true", "gave no password"),
        ("echo hunter2", "password authentication failed"),
    ],
)
async def test_a_password_command_that_does_not_work_is_named(open_with, role, command, cause):
    with pytest.raises(StoreSetupError, match=cause) as refused:
        await open_with(**role, password_command=command)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("postgres:hunter2@127.0.0.1:{closed}/postgres", "cannot be opened"),
        ("postgres:hunter2@127.0.0.1:{port}/missing", 'database "missing" does not exist'),
        ("postgres@127.0.0.1:{port}/missing?password=hunter2", 'database "missing" does not exist'),
        ("127.0.0.1:hunter2/more@127.0.0.1:{port}/postgres", "percent-encode"),
    ],
)
async def test_a_wrong_address_is_named_without_its_password(open_with, cluster, address, cause):
    with pytest.raises(StoreSetupError, match=cause) as refused:
        await open_with(url="postgresql://" + address.format(port=cluster.port, closed=free_port()))
    assert "hunter2" not in str(refused.value)


async def test_a_url_may_have_the_parameters_of_libpq(config):
    query = "connect_timeout=10&channel_binding=prefer&keepalives=1&keepalives_idle=45&options=-c%20work_mem%3D5MB"
    store = await open_store(Store.model_validate(config | {"url": f"{config['url']}?{query}"}))
    try:
        sql = "SELECT current_setting('tcp_keepalives_idle'), current_setting('work_mem')"
        assert tuple((await store.database.fetch(sql))[0]) == ("45", "5MB")
    finally:
        await store.database.close()
    with pytest.raises(StoreSetupError, match="connect_timeout"):
        await open_store(Store.model_validate(config | {"url": f"{config['url']}?connect_timeout=soon"}))


async def test_channel_binding_admits_only_a_verified_server(open_with, cluster, tmp_path, monkeypatch):
    pasted = "?sslmode=require&channel_binding=require"
    authority = trustme.CA()
    roots = tmp_path / "roots.pem"
    trustme.CA().cert_pem.write_to_path(roots)
    monkeypatch.setenv("SSL_CERT_FILE", str(roots))
    with pytest.raises(StoreSetupError, match="rejected SSL"):
        await open_with(url=f"{cluster.url}?channel_binding=require")
    with Cluster(fsync=False) as own:
        own.offer_tls(authority.issue_cert("127.0.0.1"))
        with pytest.raises(StoreSetupError, match=r"not trusted: .* channel_binding=require needs"):
            await open_with(url=own.url + pasted)
        authority.cert_pem.write_to_path(roots)
        with pytest.raises(StoreSetupError, match="not trusted: Hostname mismatch"):
            await open_with(url=own.url.replace("127.0.0.1", "localhost") + pasted)
        assert await add(await open_with(url=own.url + pasted), "t")


@pytest.mark.parametrize(
    ("query", "variables", "cause"),
    [
        ("gssencmode=require", {}, "cannot do what gssencmode asks"),
        ("load_balance_hosts=random", {}, "cannot do what load_balance_hosts asks"),
        ("", {"PGREQUIREAUTH": "scram-sha-256"}, "PGREQUIREAUTH"),
        ("sslmode=disable", {"PGCHANNELBINDING": "require"}, "need TLS"),
    ],
)
async def test_a_parameter_that_cannot_be_followed_is_refused(open_with, cluster, monkeypatch, query, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StoreSetupError, match=cause):
        await open_with(url=f"{cluster.url}?{query}")


async def test_a_full_disk_is_an_outage_with_its_cause_and_loses_nothing(store, connect):
    await add(store, "t")
    administrator = await connect("psql")
    await administrator.execute("""
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
        CREATE TRIGGER no_room BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION refuse()
    """)
    for write in (store.database.append([batch("t", 1, 1)]), add(store, "new")):
        with pytest.raises(StoreUnavailableError, match="No space left"):
            await write
    await administrator.execute("DROP TRIGGER no_room ON events")
    assert await store.database.append([batch("t", 1, 1)]) == {}
    assert (await numbers(store, "t"), await store.turns.get("new")) == ([0, 1], None)
