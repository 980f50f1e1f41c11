"""File helpers: private writes, locks, and who can reach a directory."""

import fcntl
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def write_private(path: Path, text: str, mode: int = 0o600) -> None:
    """Replace a file in one step, so that no reader sees half of it or a looser mode."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        os.fchmod(descriptor, mode)
        file.write(text)
    Path(draft).replace(path)


@contextmanager
def locked(directory: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold a directory's lock. The kernel releases it if the holder dies."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def make_public(directory: Path) -> None:
    """Create what is missing of a path, open to other users whatever the umask."""
    for folder in reversed([directory, *directory.parents]):
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)


def others_can_reach(directory: Path) -> bool:
    folders = [directory, *directory.parents]
    return all(folder.stat().st_mode & stat.S_IXOTH for folder in folders if folder.exists())
