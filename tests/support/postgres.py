"""A throwaway PostgreSQL cluster, run by a user other than root."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import asyncpg
import psutil

from tests.support.ports import free_port

HOW_TO_GET_IT = "PostgreSQL's server is not installed: apt-get install postgresql"
PROXY = "longtask-proxy"


def programs_folder():
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = installed[-1] if installed else shutil.which("initdb")
    return Path(initdb).parent if initdb else None


class Cluster:
    """Without `fsync` a commit still outlives a crash of the server, though not one of the machine."""

    def __init__(self, fsync=True):
        self._fsync = fsync
        self.folder = Path(tempfile.mkdtemp(prefix="longtask-pg-"))
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)

    def __enter__(self):
        self._run("initdb", "--username=postgres", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
        self.start()
        return self

    def __exit__(self, *error):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -k {self.folder} -c listen_addresses=127.0.0.1 -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    async def fetch(self, sql, *args):
        connection = await asyncpg.connect(self.url)
        try:
            return await connection.fetch(sql, *args)
        finally:
            await connection.close()

    async def cut_connections(self):
        sessions = "FROM pg_stat_activity WHERE application_name = $1"
        cut = [row[0] for row in await self.fetch(f"SELECT pid, pg_terminate_backend(pid) {sessions}", PROXY)]
        while await self.fetch(f"SELECT 1 {sessions} AND pid = ANY($2)", PROXY, cut):
            pass

    @contextlib.contextmanager
    def stopped(self, mode="fast"):
        """An outage in which connections are refused."""
        self.stop(mode)
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def frozen(self):
        """An outage in which connections stay open and nothing answers."""
        server = psutil.Process(int((self.folder / "data" / "postmaster.pid").read_text().split()[0]))
        server.suspend()
        with contextlib.ExitStack() as thaw:
            thaw.callback(server.resume)
            # A child that has ended stays a zombie while its parent is suspended, so none can vanish here.
            for child in server.children():
                child.suspend()
                thaw.callback(child.resume)
            yield

    def require_password(self, role):
        rules = self.folder / "data" / "pg_hba.conf"
        rules.write_text(f"host all {role} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
        self.stop()
        self.start()

    def offer_tls(self, certificate):
        """`certificate` is one of trustme's."""
        file = self.folder / "data" / "server.pem"
        certificate.private_key_and_cert_chain_pem.write_to_path(file)
        file.chmod(0o600)
        if self._user:
            shutil.chown(file, self._user)
        with (self.folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\nssl_cert_file = 'server.pem'\nssl_key_file = 'server.pem'\n")
        self.stop()
        self.start()

    def _run(self, program, *arguments):
        command = [programs_folder() / program, "--pgdata", self.folder / "data", *arguments]
        subprocess.run(command, check=True, user=self._user, cwd=self.folder, stdout=subprocess.DEVNULL, timeout=60)
