"""SQLite leaves copies of rows in the gaps of its pages. They go too, and nothing else is harmed."""

import contextlib
import random
import re
import sqlite3
import subprocess
import sys

import pytest

KEPT = {b"%d" % number for number in range(0, 900, 3)}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "longtask.db"


@pytest.fixture
def config(file):
    return {"url": f"sqlite:///{file}"}


def churn():
    """Statements whose rows grow, and so move from page to page. Then all go but the kept ones."""
    chance = random.Random(0)
    numbers = list(range(900))
    for repeats in (3, 60):
        for number in numbers:
            text = b"<secret %d>" % number * chance.randrange(1, repeats)
            sql = "INSERT INTO texts VALUES ('t', $1, 1, $2) ON CONFLICT (turn_id, name) DO UPDATE SET text = $2"
            yield sql, str(number), text
        chance.shuffle(numbers)
    yield from (("DELETE FROM texts WHERE name = $1", str(number)) for number in numbers if number % 3)


async def run(store, statements):
    async def work(session):
        for statement in statements:
            await session.fetch(*statement)

    await store.database.write(work)


def secrets_beside(file):
    return set(re.findall(rb"<secret (\d+)>", b"".join(each.read_bytes() for each in file.parent.glob("*.db*"))))


async def require_whole(store):
    assert await store.database.fetch("PRAGMA integrity_check") == [("ok",)]
    written = {each[1]: each[2] for each in churn() if len(each) == 3 and each[1].encode() in KEPT}
    assert dict(await store.database.fetch("SELECT name, text FROM texts WHERE turn_id = 't'")) == written


async def test_a_large_store_keeps_no_copy_of_a_deleted_row(store, file):
    await run(store, churn())
    # It outgrows the -wal file, so the next write begins with a checkpoint. Each of its pages looks much like a leaf.
    large = b"\r\0\0\0\1\x0f\0\0" * (40 * 2**17)
    await run(store, [("INSERT INTO texts VALUES ('other', 'large', 1, $1)", large)])
    await run(store, [("INSERT INTO presence VALUES ('t', 1)",)])
    assert file.with_name("longtask.db-wal").stat().st_size <= 4 * 2**20
    await store.retention.scrub()
    assert secrets_beside(file) == KEPT
    await require_whole(store)
    assert await store.database.fetch("SELECT text = $1 FROM texts WHERE name = 'large'", large) == [(1,)]


async def test_two_instances_wipe_what_the_other_wrote_and_write_none_of_it_back(store, open_with, config, file):
    await store.database.make_way()
    both = [store, await open_with(**config)]
    statements = list(churn())
    for number, first in enumerate(range(0, len(statements), 100)):
        await run(both[number % 2], statements[first : first + 100])
        if number % 3 == 0:
            await store.retention.scrub()
    await store.retention.scrub()
    for each in reversed(both):
        await run(each, [("UPDATE texts SET lasting = 1 - lasting",)])
        assert secrets_beside(file) == KEPT
        await require_whole(each)


async def test_copies_that_another_program_left_are_wiped_after_a_start(store, open_with, config, file):
    await store.database.close()
    with contextlib.closing(sqlite3.connect(file)) as other, other:
        other.execute("PRAGMA secure_delete = ON")
        for sql, *values in churn():
            other.execute(sql.replace("$", "?"), values)
    assert secrets_beside(file) > KEPT
    store = await open_with(**config)
    assert secrets_beside(file) == KEPT
    await require_whole(store)


async def test_a_backup_only_puts_the_wiping_off_and_a_shutdown_does_not(store, file):
    with contextlib.closing(sqlite3.connect(file)) as backup:
        backup.executescript("BEGIN; SELECT * FROM texts")
        await run(store, churn())
        await store.retention.scrub()
        assert backup.execute("SELECT count(*) FROM texts").fetchall() == [(0,)]
    await store.database.close()
    assert secrets_beside(file) == KEPT


async def test_closing_one_of_two_instances_in_a_process_keeps_the_other_its_locks(store, open_with, config, file):
    await store.database.make_way()
    await open_with(**config)
    await store.database.close()
    # A process that takes itself for the file's last user deletes the -wal file.
    visit = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('SELECT * FROM turns'); c.close()"
    subprocess.run([sys.executable, "-c", visit, file], check=True)
    assert file.with_name("longtask.db-wal").exists()
