"""Other ways to make a write durable: PostgreSQL as the journal, and Restate."""

import json
import re
import shutil
from dataclasses import replace
from statistics import median

import database
import servers
from load import WRITE, measure, middle, race, times
from rig import HERE, Rig, fetch, is_listening, run
from servers import HTTP_PORT


def postgres(rig: Rig) -> None:
    """One and three replicas on PostgreSQL, beside pgbench's single-row insert."""
    with database.running(rig) as db:
        run([db.programs / "psql", db.url, "-c", "create table inserts (id bigserial primary key, body text)"])
        (db.folder / "insert.sql").write_text("insert into inserts (body) values (repeat('x', 400));\n")
        replicas = [db.replica(rig) for _ in range(3)]

        def pgbench() -> float:
            flags = ["--no-vacuum", "--protocol=prepared", "--client=64", f"--time={rig.options.seconds}"]
            output = run(rig.pinned([db.programs / "pgbench", *flags, "--file=insert.sql", db.url]), db.folder)
            return float(re.findall(r"tps = ([\d.]+)", output)[0])

        seconds = rig.options.seconds
        rounds = [
            (pgbench(), measure(replicas[:1], WRITE, seconds), measure(replicas, WRITE, seconds))
            for _ in range(rig.options.repeats)
        ]
    inserts, one, three = zip(*rounds, strict=True)
    rate = median(inserts)
    for label, result in (("one replica", middle(one)), ("three replicas on one core", middle(three))):
        work = f"Durable write on PostgreSQL (on the load's core), {label}, 64 connections"
        rig.row(work, str(result), f"pgbench, 64 clients: {rate:,.0f} inserts/s", times(result.rate, rate), "0.5x")


def restate(rig: Rig) -> None:
    """The same POST as one durable step of a Restate handler, with both on the proxy's core."""
    folder, port, admin = rig.new_folder(), rig.port(), rig.port()
    script = shutil.copy(HERE / "restate/service.mjs", rig.tools)
    node = [rig.tools / "node/bin/node", script, str(port), f"http://127.0.0.1:{HTTP_PORT}{WRITE.path}"]
    handler = rig.start("The handler", port, folder, ["env", "RESTATE_LOGGING=ERROR", *node])

    folder, port = rig.new_folder(), rig.port()
    program = next((rig.tools / "node_modules/@restatedev").glob("restate-server-linux-*/bin/restate-server"))
    settings = [
        *("DO_NOT_TRACK=1", "RESTATE_LOG_FILTER=warn", "RESTATE_LISTEN_MODE=tcp", "RESTATE_BIND_IP=127.0.0.1"),
        *(f"RESTATE_INGRESS__BIND_ADDRESS=127.0.0.1:{port}", f"RESTATE_ADMIN__BIND_ADDRESS=127.0.0.1:{admin}"),
    ]
    server = rig.start("Restate", port, folder, ["env", *settings, program])
    server.wait_for(lambda: is_listening(admin))
    headers = {"Content-Type": "application/json"}
    deployment = json.dumps({"uri": f"http://127.0.0.1:{handler.port}"}).encode()
    server.wait_for(lambda: fetch(f"http://127.0.0.1:{admin}/deployments", headers, deployment))
    server.wait_for(lambda: fetch(f"http://127.0.0.1:{port}/charges/create", headers, b"{}"))

    keyed = {**headers, "Idempotency-Key": "@id@"}
    step = replace(WRITE, path="/charges/create", headers=keyed, outcome="", proxied=False)
    seconds = rig.options.seconds
    # Node compiles as it goes.
    measure([server], step, 2 * seconds)
    theirs = middle([measure([server], step, seconds, helpers=[handler]) for _ in range(rig.options.repeats)])
    others = f"Restate with a Node handler, untuned: {theirs}; peak {server.memory() + handler.memory():.0f} MB"
    # Restate works while idle, and would take from our core.
    server.kill()
    (result,) = race(rig, (servers.onceward(rig), WRITE))
    ratio = times(result.rate, theirs.rate, "Restate")
    rig.row("Durable keyed write beside a durable step, 64 connections", str(result), others, ratio, "30x")
