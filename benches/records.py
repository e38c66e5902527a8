"""A journal that has grown: a million records, and a long run with short retention."""

import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import database
import servers
from commands import time_command
from load import WRITE, measure, race, send_once, times
from rig import MB, Invalid, Rig, Server, fetch, run, timed
from servers import HTTP_PORT, admin_get

# One record of its own kind, made first, so that each filter has the furthest to look.
RARE = replace(
    WRITE,
    path="/guarded",
    headers={**WRITE.headers, "Onceward-Agent": "rare", "Onceward-Workflow": "rare", "Onceward-Key": "rare"},
)


def disk(server: Server) -> int:
    blocks = 0
    for folder, _, names in os.walk(server.folder / "state"):
        for name in names:
            try:
                blocks += Path(folder, name).stat().st_blocks
            except FileNotFoundError:
                continue
    return blocks * 512


def fill(rig: Rig, server: Server) -> tuple[str, float]:
    """Returns the id of the rare record, and how many there are."""
    rare, count = send_once(server, RARE), 1.0
    while count < rig.options.records:
        count += measure([server], WRITE, rig.options.seconds).requests
    return rare, count


def report_disk(rig: Rig, label: str, each: float, target: str = "") -> None:
    answer = len(fetch(f"http://127.0.0.1:{HTTP_PORT}/small"))
    rig.row(f"{label}: disk", f"{each - answer:,.0f} B each beyond the answer's {answer} B body", target=target)


def million(rig: Rig) -> None:
    """Disk, restart, speed, `ls` filters and console pages with a million records."""
    full = servers.onceward(rig)
    rare, count = fill(rig, full)
    label = f"{count:,.0f} records"
    memory = full.memory()
    time.sleep(2)
    report_disk(rig, label, disk(full) / count, "at most 1,024 B")
    rig.row(f"{label}: peak memory while writing them", f"{memory:.0f} MB")

    # A restart is slowest straight after writes.
    restarts = []
    for _ in range(rig.options.repeats):
        measure([full], WRITE, 1)
        full.kill()
        started = time.perf_counter()
        full = servers.onceward(rig, folder=full.folder)
        restarts.append(time.perf_counter() - started)
    text = f"{median(restarts):.2f} s (slowest {max(restarts):.2f} s), in {full.memory():.0f} MB"
    rig.row(f"{label}: ready after kill -9", text, target="2 s")

    grown, empty = race(rig, (full, WRITE), (servers.onceward(rig), WRITE))
    rig.row(f"{label}: durable write", str(grown), f"Empty journal: {empty}", times(grown.rate, empty.rate), "0.8x")
    queries(rig, full, label, rare)


def million_shared(rig: Rig) -> None:
    """Disk, speed, `ls` filters and console pages with a million records on PostgreSQL."""
    with database.running(rig) as db:
        full = db.replica(rig)
        rare, count = fill(rig, full)
        label = f"{count:,.0f} records on PostgreSQL"
        size = run([db.programs / "psql", db.url, "-Atc", "select pg_database_size(current_database())"])
        report_disk(rig, label, int(size) / count)
        (grown,) = race(rig, (full, WRITE))
        rig.row(f"{label}: durable write", str(grown))
        # Filling outruns autovacuum, and a row that it has not reached costs a visit to the table.
        queries(rig, full, f"{label}, as written", rare)
        run([db.programs / "psql", db.url, "-c", "vacuum onceward.records"])
        queries(rig, full, f"{label}, vacuumed", rare)


def queries(rig: Rig, full: Server, label: str, rare: str) -> None:
    def report(what: str, waits: list[float]) -> None:
        rig.row(f"{label}: {what}", f"{median(waits):.0f} ms (slowest {max(waits):.0f} ms)", target="100 ms")

    for words, expected in (
        ("ls", "bench.charge"),
        ("ls --tool bench.charge", "bench.charge"),
        ("ls --tool bench.guarded", rare),
        ("ls --agent rare", rare),
        ("ls --workflow rare", rare),
        ("ls --key rare", rare),
        ("ls --since 1h", "bench.charge"),
        ("ls --until 1d", ""),
        ("ls --status executed", "bench.charge"),
        ("ls --status unknown", ""),
        ("ls --tool bench.charge --status failed", ""),
        (f"show {rare}", rare),
    ):
        command = f"{words} --json --state state"
        waits = [time_command(rig, full.folder, command, expected) for _ in range(rig.options.repeats)]
        report(f"`{words.replace(rare, 'ID')}`", waits)

    def view(path: str, expected: str) -> None:
        if expected not in admin_get(full, path):
            raise Invalid(f"{path} does not show {expected}")

    for path, expected in (
        ("/", ""),
        ("/executions", "bench.charge"),
        ("/executions?tool=bench.guarded", rare),
        ("/executions?key=rare", rare),
        (f"/executions/{rare}", rare),
        ("/workflows/rare", rare),
        ("/insights", "bench.charge"),
    ):
        waits = [timed(partial(view, path, expected)) for _ in range(rig.options.repeats)]
        report(f"console `{path.replace(rare, 'ID')}`", waits)


def soak(rig: Rig) -> None:
    """Writes at full speed for 20 minutes, with records kept for a twentieth of that."""
    step = max(1, rig.options.soak_seconds // 40)
    keep = f"{2 * step}s"
    folder = rig.new_folder()
    servers.policy(folder, ttl=keep, window=keep)
    ours = servers.onceward(rig, "--retention", keep, folder=folder)
    samples = []
    for _ in range(max(4, rig.options.soak_seconds // step)):
        result = measure([ours], WRITE, step)
        samples.append((result.requests, result.rate, ours.memory("VmRSS"), disk(ours) / MB))
        os.truncate(folder / "calls.log", 0)
    written, rates, memories, disks = zip(*samples, strict=True)
    label = f"Soak, {sum(written):,.0f} writes in {len(samples) * step} s, kept {keep}"
    size = len(samples) // 4
    for what, column, pick, unit in (
        ("memory", memories, max, " MB"),
        ("disk", disks, max, " MB"),
        ("rate", rates, min, "/s"),
    ):
        quarters = [pick(column[n * size : (n + 1) * size]) for n in range(4)]
        text = ", ".join(f"{value:,.0f}{unit}" for value in quarters)
        ratio = times(quarters[3], quarters[2], "from the third to the last")
        rig.row(f"{label}: worst {what} of each quarter", text, ratio=ratio, target="level")
