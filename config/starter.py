"""The project that `postbell init` writes and `postbell demo` runs."""

import shutil
from pathlib import Path

from ..schema.errors import PostbellError

STARTER = Path(__file__).with_name("starter_project")


def write_starter(directory: Path) -> list[Path]:
    """Copy it, unless that would overwrite a file."""
    copies = {
        path: directory / path.relative_to(STARTER) for path in sorted(STARTER.rglob("*")) if path.is_file()
    }
    if taken := [copy for copy in copies.values() if copy.exists()]:
        raise PostbellError(f"{taken[0]} exists, so nothing was written. Name an empty directory.")
    try:
        for path, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    except OSError as error:
        raise PostbellError(f"{error.filename}: {error.strerror}") from None
    return list(copies.values())
