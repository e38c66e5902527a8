"""Power loss, a full disk and a damaged journal."""

import contextlib
import http.client
import os
import random
import secrets
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import PATIENCE, Case, new_name, until


def is_stopped(pid):
    return all("State:\tT" in status.read_text() for status in Path(f"/proc/{pid}/task").glob("*/status"))


def fill(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


class Disk(Case):
    def mount(self, name, *how):
        place = self.folder / name
        place.mkdir()
        subprocess.run(["mount", *how, place], check=True)
        self.addCleanup(subprocess.run, ["umount", place], check=True)
        return place

    def test_every_write_that_the_provider_saw_survives_a_power_cut(self):
        def moments(_):
            for writes in (1, 60, 150, 300):
                yield until("more writes", lambda writes=writes: len(self.provider.effects) >= writes)

        # Some are large, so that the log fills and is checkpointed between cuts.
        self.cut_power(moments, lambda number: 100_000 if number % 10 == 7 else 20)

    def test_a_power_cut_between_syncs_of_sled_leaves_it_whole(self):
        """sled reuses the space of pages that it has moved, which it may do only once the move is stable."""

        def moments(journal):
            for _ in range(3):
                mark, size, limit = None, 0, time.monotonic() + PATIENCE
                # Until sled has grown by several segments with no commit between.
                while (now := (journal / "mark").read_bytes()) != mark or (journal / "db").stat().st_size < size:
                    if now != mark:
                        mark, size = now, (journal / "db").stat().st_size + (2 << 20)
                    self.assertLess(time.monotonic(), limit)
                yield

        self.cut_power(moments, lambda _: 450_000)

    def cut_power(self, moments, size_of):
        image = self.folder / "disk.img"
        subprocess.run(["mkfs.ext4", "-q", "-E", "lazy_itable_init=0", image, "2G"], check=True, capture_output=True)
        disk = self.mount("disk", "-o", "loop,commit=600", image)
        proxy = self.start(disk / "state")
        sent, answered, done, cuts = {}, {}, threading.Event(), []

        def call():
            while not done.is_set():
                name = new_name()
                sent[name] = secrets.token_hex(size_of(len(sent)))
                answered[name] = proxy.send(name, filler=sent[name]).text

        with ThreadPoolExecutor(16) as pool:
            callers = [pool.submit(call) for _ in range(16)]
            try:
                for number, _ in enumerate(moments(disk / "state/journal")):
                    # The copy takes time, so the proxy stands still for it. It has only what reached the device.
                    os.kill(proxy.pid, signal.SIGSTOP)
                    until("the proxy to stop", lambda: is_stopped(proxy.pid))
                    (disk / f"unsynced-{number}").write_text("only in the cache")
                    copy = self.folder / f"cut-{number}.img"
                    subprocess.run(["cp", "--sparse=always", image, copy], check=True)
                    cuts.append((copy, list(self.provider.effects), dict(answered)))
                    os.kill(proxy.pid, signal.SIGCONT)
            finally:
                done.set()
                os.kill(proxy.pid, signal.SIGCONT)
            for caller in callers:
                caller.result()
        proxy.end()

        for number, (copy, seen, told) in enumerate(cuts):
            after = self.mount(f"after-{number}", "-o", "loop", copy)
            self.assertFalse((after / f"unsynced-{number}").exists(), "the copy was no power cut")
            proxy = self.start(after / "state")
            with ThreadPoolExecutor(8) as pool:
                answers = pool.map(lambda name, proxy=proxy: proxy.send(name, filler=sent[name]), seen)
            for name, answer in zip(seen, answers, strict=True):
                self.assertIn(answer.outcome, ("reconciled", "unknown"))
                self.assertTrue(answer.text == told.get(name, answer.text), f"the answer to {name} was lost")
            proxy.end()
        self.assert_no_duplicate()

    def test_a_full_disk_refuses_writes_until_there_is_room(self):
        disk = self.mount("disk", "-t", "tmpfs", "-o", "size=64m", "tmpfs")
        proxy = self.start(disk / "state")
        self.expect(proxy.send("before"), 201, "executed")
        fill(disk / "filler")
        self.expect(proxy.send("during"), 503, "failed", "NOT executed")
        proxy.logged("disk is full|No space")
        self.expect(proxy.read(), 200, None)
        self.assertEqual(list(self.provider.requests), ["before"])

        (disk / "filler").unlink()
        until("service to return", lambda: proxy.send("during").outcome == "executed")
        proxy.end()
        self.expect(self.start(disk / "state").send("before"), 201, "reconciled")
        self.assert_no_duplicate()

    def test_a_disk_that_fills_under_a_write_neither_denies_nor_repeats_it(self):
        disk = self.mount("disk", "-t", "tmpfs", "-o", "size=64m", "tmpfs")
        proxy = self.start(disk / "state")
        write = {"name": "held", "hold": True, "filler": secrets.token_hex(100_000)}
        with ThreadPoolExecutor() as pool:
            held = pool.submit(proxy.send, **write)
            until("the write to arrive", lambda: self.provider.effects["held"])
            fill(disk / "filler")
            self.provider.release.set()
            with contextlib.suppress(http.client.HTTPException, ConnectionError):
                self.assertNotIn("NOT executed", held.result().text)
        proxy.end()
        (disk / "filler").unlink()
        self.assertIn(self.start(disk / "state").send(**write).outcome, ("unknown", "reconciled"))
        self.assert_no_duplicate()

    def test_a_damaged_journal_is_refused_or_has_forgotten_nothing(self):
        names = [new_name() for _ in range(60)]
        # An orderly stop moves the first half into `db`. A crash leaves the second in `log`.
        for half, how in ((names[:30], signal.SIGTERM), (names[30:], signal.SIGKILL)):
            proxy = self.start()
            for name in half:
                self.expect(proxy.send(name), 201, "executed")
            proxy.end(how)

        dice, damages = random.Random(1), [("conf", None), ("conf", b"\xff" * 40)]
        for file in ("db", "log"):
            whole = (proxy.state / "journal" / file).read_bytes()
            used = len(whole.rstrip(b"\0"))
            damages.append((file, None))
            for at in [0, used - 4096, used - 1, *(dice.randrange(used) for _ in range(2))]:
                damages.append((file, whole[:at]))
                for new in (bytes(4096), bytes([whole[at] ^ 1])):
                    damages.append((file, whole[:at] + new + whole[at + len(new) :]))

        refused = 0
        for number, (file, content) in enumerate(damages):
            with self.subTest(number=number, file=file):
                state = shutil.copytree(proxy.state, self.folder / f"damaged-{number}")
                if content is None:
                    (state / "journal" / file).unlink()
                else:
                    (state / "journal" / file).write_bytes(content)
                # A supervisor starts it again, and the first try must not have covered the damage.
                for _ in range(2):
                    again = self.launch(state)
                    if again.came_up():
                        for name in names[::6] + names[-3:]:
                            self.assertNotEqual(again.send(name).outcome, "executed")
                        again.end()
                        break
                    refused += 1
                    self.assertEqual(again.process.returncode, 1)
                    self.assertIn("damaged", again.log.read_text())
        self.assertGreater(refused, 0)
        self.assert_no_duplicate()

    def test_a_young_journal_that_has_lost_its_log_is_not_taken_for_a_new_one(self):
        proxy = self.start()
        self.expect(proxy.send("first"), 201, "executed")
        proxy.end()
        (proxy.state / "journal/log").unlink()
        again = self.launch()
        if again.came_up():
            self.expect(again.send("first"), 201, "reconciled")
        else:
            self.assertIn("damaged", again.log.read_text())
