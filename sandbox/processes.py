"""Start processes that outlive the caller, and end only those."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from .errors import SandboxError

GRACE = 5
KILL_TIMEOUT = 30


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    user: tuple[int, int] | None = None  # uid and gid, to drop root

    def launch(self, log: Path) -> subprocess.Popen[bytes]:
        uid, gid = self.user or (None, None)
        with log.open("ab") as output:
            return subprocess.Popen(
                self.arguments,
                cwd=self.cwd,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                user=uid,
                group=gid,
                extra_groups=[] if self.user else None,
                start_new_session=True,
            )


@dataclass(frozen=True)
class Started:
    """A process that we started. Its creation time tells it from a later one with the same pid."""

    pid: int
    created: float

    def find(self) -> psutil.Process | None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            if abs(_created(process) - self.created) < 0.005 and _alive(process):
                return process
        return None

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """SIGSTOP the process and its descendants, and let them go on afterwards."""
        family = [process] if (process := self.find()) else []
        try:
            for member in family:  # it grows: a process is stopped before its children are listed
                with suppress(psutil.NoSuchProcess):
                    member.suspend()
                    family.extend(member.children())
            yield
        finally:
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.resume()

    def stop(self, politely: signal.Signals | None = None) -> None:
        """SIGKILL the process and its descendants, after a gentler signal if one is given."""
        process = self.find()
        if process is None:
            return
        family = [process]
        with suppress(psutil.NoSuchProcess):
            if politely is not None:
                family += process.children(recursive=True)
                process.send_signal(politely)
                if _wait_until_gone(family, GRACE):
                    return
            process.suspend()  # so that it forks nothing after its children are listed
            family += process.children(recursive=True)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        if not _wait_until_gone(family, KILL_TIMEOUT):
            raise SandboxError(f"Process {self.pid} or a child of it survived SIGKILL")


def spawn(command: Command, log: Path) -> Started:
    child = command.launch(log)
    started = Started(child.pid, _created(psutil.Process(child.pid)))
    threading.Thread(target=child.wait, daemon=True).start()  # or it would linger as a zombie
    return started


def _created(process: psutil.Process) -> float:
    # Linux derives the creation time from the boot time, which moves whenever the clock is set.
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def _alive(process: psutil.Process) -> bool:
    try:
        # A zombie's other threads hold its ports and locks until the last has exited.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def _wait_until_gone(family: list[psutil.Process], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while any(map(_alive, family)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
