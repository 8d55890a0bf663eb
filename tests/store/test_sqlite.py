import contextlib
import resource
import sqlite3
import stat

import pytest

from proxy.store.database import Batch, DataRefusedError, StoreSetupError, StoreUnavailableError
from proxy.store.turns import Write
from tests.store.stock import add, batch, chunk, entry, numbers
from tests.support.processes import run_forked


@pytest.fixture
def file(tmp_path):
    return tmp_path / "longtask.db"


@pytest.fixture
def config(file):
    return {"url": f"sqlite:///{file}"}


def run_sql(file, sql):
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


@contextlib.contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("made_by_hand", [False, True])
async def test_only_its_user_can_read_the_files(open_with, config, file, made_by_hand):
    if made_by_hand:
        file.touch(0o644)
    await add(await open_with(**config), "t")
    modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in file.parent.iterdir()}
    assert "longtask.db-wal" in modes and set(modes.values()) == {0o600}


async def test_a_store_in_memory_writes_no_file(open_with, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert await add(await open_with(url="sqlite://"), "t")
    assert list(tmp_path.iterdir()) == []


async def test_a_second_process_is_told_that_the_file_is_in_use(store, file):
    link = file.with_name("another-name.db")
    link.symlink_to(file)
    second = run_forked("serve", "--port", 0, "--upstream", "http://127.0.0.1:9", "--store", f"sqlite:///{link}")
    assert second.returncode != 0
    assert "in use by another longtask-proxy" in second.stderr and "Traceback" not in second.stderr
    assert await add(store, "t")


async def test_one_sorting_of_the_journal_keeps_the_events_of_many_turns(store):
    turn_ids = [f"t{n}" for n in range(101)]
    for turn_id in turn_ids:
        await add(store, turn_id)
    # The second batch of each turn ends where the first does, and begins sooner.
    await store.database.append([batch(turn_id, first, 3) for turn_id in turn_ids for first in (2, 1)])
    assert [await numbers(store, turn_id) for turn_id in turn_ids] == [[0, 1, 2, 3]] * 101


async def test_a_backup_of_a_running_store_opens(open_with, store, file):
    await add(store, "t")
    run_sql(file, f"VACUUM INTO '{file}.copy'")
    assert await numbers(await open_with(url=f"sqlite:///{file}.copy"), "t") == [0]


async def test_a_file_from_a_newer_release_is_refused_and_left_as_it_was(open_with, config, store, file):
    await store.database.close()
    run_sql(file, "PRAGMA user_version = 999")
    before = file.read_bytes()
    with pytest.raises(StoreSetupError, match="format 999, from a newer release"):
        await open_with(**config)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda file: file.write_text("[server]\nport = 8080\n" * 20), "file is not a database"),
        (lambda file: run_sql(file, "CREATE TABLE photos (name)"), "belongs to another program"),
    ],
)
async def test_a_file_that_is_no_store_is_refused_and_its_content_kept(open_with, config, file, make, cause):
    make(file)
    before = file.read_bytes()
    with pytest.raises(StoreSetupError, match=cause):
        await open_with(**config)
    assert file.read_bytes() == before


async def test_a_folder_that_is_missing_is_named(open_with, tmp_path):
    with pytest.raises(StoreSetupError, match=r"missing/longtask\.db cannot be opened: No such file or directory"):
        await open_with(url=f"sqlite:///{tmp_path}/missing/longtask.db")


async def test_a_folder_given_as_the_file_is_refused_and_stays_usable(open_with, config, file):
    file.mkdir(0o755)
    with pytest.raises(StoreSetupError, match="cannot be opened"):
        await open_with(**config)
    assert stat.S_IMODE(file.stat().st_mode) & stat.S_IXUSR


@pytest.mark.parametrize("refused_by", ["sqlite", "the system"])
@pytest.mark.parametrize(("room", "error"), [(0, StoreUnavailableError), (2 * 2**20, DataRefusedError)])
async def test_a_full_disk_is_an_outage_and_data_that_does_not_fit_is_refused(store, refused_by, room, error):
    await add(store, "t")
    await add(store, "other")
    large = Batch("t", 1, chunk(1, 8, "x" * 4 * 2**20))
    with contextlib.ExitStack() as full:
        if refused_by == "sqlite":
            await store.database.fetch(f"PRAGMA max_page_count = {room // 4096 + 1}")
        else:
            full.enter_context(files_limited_to(room))
        with pytest.raises(error, match="disk"):
            await store.database.append([large])
        with pytest.raises(error, match="disk"):
            await store.turns.change("t", lambda turn: Write(turn, large.chunk))
        assert await numbers(store, "t") == [0]
        if room:
            assert await store.database.append([batch("other", 1, 1, entry("m1"))]) == {}
    await store.database.fetch("PRAGMA max_page_count = 1000000")
    assert await store.database.append([large]) == await store.database.append([batch("t", 9, 9)]) == {}
    assert await numbers(store, "t") == list(range(10))


@pytest.mark.parametrize("at_start_up", [False, True])
@pytest.mark.parametrize("contents", ["x'ff00'", "'{}'", "7", """'[["t",1,1,999]]'""", """'[[null,1,1,3]]'"""])
async def test_a_damaged_row_of_the_journal_stays_and_holds_up_nothing(open_with, config, store, contents, at_start_up):
    await add(store, "t")
    await store.database.append([batch("t", 1, 1)])
    await store.database.fetch(f"INSERT INTO journal VALUES ({contents}, 'abc')")
    await store.database.append([batch("t", 2, 2)])
    if at_start_up:
        await store.database.close()
        store = await open_with(**config)
    assert await numbers(store, "t") == [0, 1, 2]
    assert await store.database.fetch("SELECT frames FROM journal") == [("abc",)]
