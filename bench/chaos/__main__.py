"""Faults in a seeded order under steady load, on the real servers. docs/guarantees.md explains the counts."""

import argparse
import asyncio
import random
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from postbell.sandbox.sandbox import CLUSTER, Sandbox
from tests.harness import Shop

from ..stage import on_sandbox
from .faults import FAULTS, Fault, kill_each_node
from .regions import lose_a_region
from .rig import Result, Rig

_NODE, _REGION = "kill a cluster node", "lose a region"
_PEOPLE = 30_000
_HEADINGS = ("owed", "lost", "stuck", "unwanted", "unknown", "repeats+", "repeats-", "in doubt", "in flight")
_LEGEND = "repeats+ have a recorded cause, and repeats- have none."


class Table:
    def __init__(self) -> None:
        self.results: list[Result] = []
        self._since = time.monotonic()
        self._line("", _HEADINGS, "")

    def add(self, name: str, result: Result) -> None:
        self.results.append(result)
        verdict = f"{'ok' if result.holds else 'BROKEN'} ({time.monotonic() - self._since:.0f} s)"
        self._line(name, (*result.count, result.in_doubt, result.in_flight), verdict)
        self._since = time.monotonic()
        for log in result.crashed:
            print(f"A process ended by itself:\n{log}")

    def total(self) -> None:
        rows = [(*one.count, one.in_doubt, one.in_flight) for one in self.results]
        self._line("all", map(sum, zip(*rows, strict=True)), "")
        print(_LEGEND)

    def _line(self, name: str, cells: Iterable[object], verdict: str) -> None:
        print(f"{name:<40}{''.join(f'{cell:>10}' for cell in cells)}  {verdict}", flush=True)


async def run(options: argparse.Namespace, servers: dict[str, str], directory: Path) -> bool:
    table = Table()

    async def play(sandbox: Sandbox, env: dict[str, str], faults: dict[str, Fault]) -> None:
        async with Shop(env, directory / f"project-{len(table.results)}") as shop:
            rig = Rig(shop, sandbox, options.seed, _PEOPLE)
            rig.sabotage += ["no-ledger"] * options.without_ledger
            await rig.open()
            for name, fault in faults.items():
                table.add(name, await rig.play(fault, options.rate))

    if names := [name for name in options.faults if name in FAULTS]:
        random.Random(options.seed).shuffle(names)
        await play(Sandbox(directory / "sandbox"), servers, {name: FAULTS[name] for name in names})
    if _NODE in options.faults:
        cluster = Sandbox(directory / "cluster")
        try:
            nodes = await asyncio.to_thread(cluster.up, only=CLUSTER)
            await play(
                cluster, servers | {"POSTBELL_AMQP_URL": nodes["POSTBELL_AMQP_URL"]}, {_NODE: kill_each_node}
            )
        finally:
            cluster.down()
    if _REGION in options.faults:
        table.add(_REGION, await lose_a_region(servers, directory, options.seed, options.rate, print))
    table.total()
    return all(result.holds for result in table.results)


def main() -> None:
    known = [*FAULTS, _NODE, _REGION]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The faults: {', '.join(known)}.")
    parser.add_argument("words", nargs="*", metavar="FAULT", help="only the faults whose names hold these")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rate", type=int, default=80, help="events a second, between the bursts")
    parser.add_argument("--without-ledger", action="store_true", help="switch a safeguard off")
    options = parser.parse_args()
    options.faults = [name for name in known if any(word in name for word in options.words or [""])]
    if not options.faults:
        parser.error("no fault has such a name")
    sys.exit(0 if on_sandbox(lambda servers, directory: run(options, servers, directory)) else 1)


if __name__ == "__main__":
    main()
