"""Serve the simulators, with credentials from the environment."""

import argparse
import gc
import os
import sys

import uvloop
from aiohttp import web

from .server import Simulators


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--host", default="127.0.0.1")
    options = parser.parse_args()
    gc.set_threshold(50_000)  # keeps the simulator from being the limit in a benchmark
    try:
        web.run_app(
            Simulators(os.environ).application(),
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
