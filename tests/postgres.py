"""A throwaway PostgreSQL server and pgbouncer from the system's binaries, each on a Unix socket of its own."""

import os
import shutil
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psycopg


def binaries():
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


def pgbouncer_program():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class Postgres:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="pg-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)

    def __enter__(self):
        self._run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            shutil.rmtree(self.folder)

    def start(self):
        options = f"-k {self.folder} -c listen_addresses='' -c max_connections=200"
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", options)

    def stop(self):
        """As a crash would: no checkpoint, so the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, database="postgres"):
        return f"postgresql:///{database}?host={self.folder}&user=postgres"

    def new_database(self, options=""):
        return self.url(self.create_database(options))

    def create_database(self, options=""):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return name

    def _run(self, program, *arguments):
        command = [binaries() / program, "--pgdata", self.folder / "data", *arguments]
        subprocess.run(command, check=True, user=self.user, cwd=self.folder, stdout=subprocess.DEVNULL)


class Pgbouncer:
    """A pooler in transaction mode in front of a `Postgres`, with few enough server connections that clients share."""

    def __init__(self, server, pool_size=4):
        self.server, self.pool_size = server, pool_size
        self.folder = Path(tempfile.mkdtemp(prefix="pgb-"))
        if server.user:
            shutil.chown(self.folder, server.user)

    def __enter__(self):
        (self.folder / "users").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={self.server.folder}\n"
            f"[pgbouncer]\nunix_socket_dir = {self.folder}\nlisten_port = 5432\nlogfile = log\n"
            "auth_type = trust\nauth_file = users\nmax_client_conn = 500\n"
            f"pool_mode = transaction\ndefault_pool_size = {self.pool_size}\n"
            "server_round_robin = 1\nserver_login_retry = 1\nserver_idle_timeout = 5\n"
        )
        command = [pgbouncer_program(), "--quiet", "pgbouncer.ini"]
        self.process = subprocess.Popen(command, user=self.server.user, cwd=self.folder)
        while not (self.folder / ".s.PGSQL.5432").exists():
            assert self.process.poll() is None, "pgbouncer did not start"
            time.sleep(0.01)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql:///{database}?host={self.folder}&user=postgres"

    def new_database(self):
        return self.url(self.server.create_database())
