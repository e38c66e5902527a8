"""Runs the chosen groups of rows and prints the table. Start it through `benches/run`."""

import argparse
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import commands
import forwarding
import records
import rivals
import servers
import writes
from rig import Options, Rig

GROUPS: dict[str, Callable[[Rig], None]] = {
    "pass": forwarding.plain,
    "write": writes.durable,
    "https": forwarding.intercepted,
    "tunnel": forwarding.tunnel,
    "tools": forwarding.many_tools,
    "bodies": writes.bodies,
    "idle": forwarding.idle,
    "cores": writes.two_cores,
    "commands": commands.every_command,
    "postgres": rivals.postgres,
    "million": records.million,
    "shared": records.million_shared,
    "restate": rivals.restate,
    "soak": records.soak,
}
ON_REQUEST = ("million", "shared", "restate", "soak")


def parse() -> tuple[list[str], Options]:
    listing = "\n".join(
        f"  {name:9} {group.__doc__}{' (on request)' * (name in ON_REQUEST)}" for name, group in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Measures the binary in ONCEWARD_BIN, or else a release build.",
        epilog=f"groups:\n{listing}\n  all       Every group.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="without any, all but those on request")
    parser.add_argument("--seconds", type=int, default=3, help="length of one run (3)")
    parser.add_argument("--repeats", type=int, default=3, help="runs that each median is taken over (3)")
    parser.add_argument("--records", type=int, default=1_000_000, help="size of the journal in `million` and `shared`")
    parser.add_argument("--soak-seconds", type=int, default=1200, help="length of `soak` (1200)")
    parser.add_argument("--dir", type=Path, default=Path("/var/tmp"), help="a folder on the disk to measure (/var/tmp)")
    parser.add_argument("--check-arguments", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.groups) - {*GROUPS, "all"}:
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    if min(args.seconds, args.repeats, args.records, args.soak_seconds) < 1:
        parser.error("lengths and counts must be at least 1")
    if args.check_arguments:
        sys.exit(0)
    chosen = list(GROUPS) if "all" in args.groups else args.groups
    options = Options(args.seconds, args.repeats, args.records, args.soak_seconds, args.dir)
    return chosen or [name for name in GROUPS if name not in ON_REQUEST], options


def main() -> int:
    names, options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rig = Rig(options)
    try:
        for name in names:
            started = time.monotonic()
            try:
                servers.origin(rig)
                GROUPS[name](rig)
            except Exception as error:
                traceback.print_exc()
                rig.fail(f"The rest of `{name}`", error)
            finally:
                rig.clear()
            print(f"[{name} took {time.monotonic() - started:.0f} s]", file=sys.stderr)
    finally:
        print(rig.table())
        rig.close()
    return int(rig.failed)


if __name__ == "__main__":
    sys.exit(main())
