"""A PostgreSQL server on the load's core, and replicas of Onceward that share it."""

import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import servers
from rig import Rig, Server, run
from servers import unprivileged


@dataclass(frozen=True)
class Database:
    url: str
    programs: Path
    folder: Path

    def replica(self, rig: Rig) -> Server:
        return servers.onceward(rig, "--journal", self.url, "--secret-file", self.folder / "secret")


@contextmanager
def running(rig: Rig) -> Iterator[Database]:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
    folder, port = rig.new_folder(), rig.port()
    (folder / "secret").write_text(secrets.token_hex(32))
    run(unprivileged([programs / "initdb", "--no-sync", "--auth=trust", "--username=bench", "data"]), folder)
    command = unprivileged([programs / "postgres", "-D", "data", "-p", str(port), "-k", ""])
    server = rig.start("PostgreSQL", port, folder, command, [rig.load_core])
    try:
        server.wait_for(lambda: "ready to accept" in (folder / "output").read_text())
        yield Database(f"postgres://bench@127.0.0.1:{port}/postgres?sslmode=disable", programs, folder)
    finally:
        # Killing it would leave its backends and shared memory behind.
        server.process.send_signal(signal.SIGQUIT)
        server.process.wait()
