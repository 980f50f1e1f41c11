"""Settings of the interpreter and the operating system for a Postbell process."""

import atexit
import gc
import resource
from contextlib import suppress


def relax_garbage_collector() -> None:
    """Imports and batches make many objects and hardly any cycle, so collecting often only costs time."""
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)  # which spares the last collection


def raise_file_limit() -> None:
    """Every call and every live client is a socket, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, 100_000 if hard < 0 else min(hard, 100_000)), hard)
        )
