"""Serve the simulators, with credentials from the environment."""

import argparse
import gc
import os
import sys
from pathlib import Path

import uvloop
from aiohttp import web

from .server import Simulators


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--apns-port", type=int)
    parser.add_argument("--smtp-port", type=int)
    parser.add_argument("--certificate", type=Path, help="a PEM key and certificate, for those two")
    options = parser.parse_args()
    ports = {name: port for name in ("apns", "smtp") if (port := getattr(options, f"{name}_port"))}
    if ports and not options.certificate:
        parser.error("--apns-port and --smtp-port need --certificate")

    async def application() -> web.Application:
        simulators = Simulators(os.environ)
        await simulators.listen(options.host, ports, options.certificate)  # before the health check answers
        return simulators.application()

    gc.set_threshold(50_000)  # keeps the simulator from being the limit in a benchmark
    try:
        web.run_app(
            application(),
            host=options.host,
            port=options.port,
            backlog=4096,  # workers open hundreds of connections at once
            access_log=None,
            print=None,
            shutdown_timeout=0.1,  # a simulated latency is not worth waiting for
            loop=uvloop.new_event_loop(),
        )
    except (OSError, OverflowError, ValueError) as error:
        sys.exit(f"The simulators cannot start: {error}")


if __name__ == "__main__":
    main()
