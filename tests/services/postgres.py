"""A real PostgreSQL server, and PgBouncer in front of it."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Literal, Self

import psycopg

from tests.services import programs

USER = "threadkeep"
_STOP_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class _Server:
    """A child process with a scratch folder. Neither server agrees to run as root."""

    password: str

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="threadkeep-", dir="/tmp"))
        self._process = None
        self._options = {"env": programs.environment(), "cwd": self.folder}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        try:
            self._prepare()
            self.port = free_port()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception) -> None:
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def url(self, database: str = "postgres", *, port: int | None = None) -> str:
        """`port` is that of a proxy in front of this server."""
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def start(self) -> None:
        log = self.folder / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self._command(), stdout=output, stderr=output, **self._options
            )
        deadline = time.monotonic() + 60
        while True:
            try:
                psycopg.connect(self.url(), connect_timeout=5).close()
                return
            except psycopg.OperationalError as error:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The server did not start:\n{log.read_text()}") from error
                time.sleep(0.05)

    def stop(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """`immediate` is a crash: no checkpoint, and recovery at the next start."""
        if self._process is not None:
            self._process.send_signal(self._stop_signal(mode))
            self._process.wait(60)
            self._process = None

    def restart(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        self.stop(mode)
        self.start()

    def _write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o644)
        return path


class Postgres(_Server):
    """`with Postgres() as server: url = server.new_store()`. Keywords are server settings."""

    def __init__(self, **settings: object) -> None:
        self._bin = programs.postgres_bin()
        self._settings = {"fsync": "on", "max_connections": 200, **settings}
        self.password = secrets.token_hex(8)

    def execute(self, statement: str, database: str = "postgres") -> list[tuple]:
        """Run SQL as the superuser."""
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description is not None else []

    def new_database(self) -> str:
        name = f"db_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name}")
        return name

    def new_store(self) -> str:
        """The URL of an empty, migrated store."""
        return _migrated(self.url())

    def _prepare(self) -> None:
        password = self._write("password", self.password)
        command = [self._bin / "initdb", "-D", "data", "-U", USER, f"--pwfile={password}"]
        command += ["--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
        done = subprocess.run(command, capture_output=True, text=True, **self._options)
        if done.returncode:
            raise RuntimeError(f"initdb failed:\n{done.stderr}")

    def _command(self) -> list:
        settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        settings |= {"port": self.port, **self._settings}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        return [self._bin / "postgres", "-D", self.folder / "data", *flags]

    def _stop_signal(self, mode: str) -> int:
        return _STOP_SIGNALS[mode]


class PgBouncer(_Server):
    """Transaction pooling that rotates clients over few connections, to expose session state."""

    def __init__(self, postgres: Postgres, pool_size: int = 5) -> None:
        self._program = programs.pgbouncer_program()
        self._postgres = postgres
        self._pool_size = pool_size
        self.password = postgres.password

    def new_store(self) -> str:
        """The URL of an empty store, migrated through PgBouncer."""
        return _migrated(self.url())

    def _prepare(self) -> None:
        self._write("users", f'"{USER}" "{self.password}"\n')

    def _command(self) -> list:
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={self._postgres.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            "auth_file = users",
            "pool_mode = transaction",
            f"default_pool_size = {self._pool_size}",
            "max_client_conn = 500",
            "server_round_robin = 1",
            "server_login_retry = 1",
        ]
        return [self._program, self._write("pgbouncer.ini", "\n".join(lines) + "\n")]

    def _stop_signal(self, mode: str) -> int:
        return signal.SIGKILL


def _migrated(server_url: str) -> str:
    from threadkeep._storage.postgres.backend import PostgresBackend

    url = f"{server_url}?schema=store_{secrets.token_hex(6)}"
    PostgresBackend(url).close()
    return url
