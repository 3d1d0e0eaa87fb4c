"""Python's part of the guard (tools/commands/plan/guard.h).

Where there are no namespaces, the script works in a mirror of its folder, whose files are links to
real ones that it cannot write. Before it writes one, the link gives way to a copy.
"""

from __future__ import annotations

import atexit
import errno
import os
import shutil
import sys
from typing import Any

from . import imports
from .findings import FOLDER

_MIRROR = f"{FOLDER}/mirror/"
_WRITES = os.O_WRONLY | os.O_RDWR
_NETWORK_ERRORS = {"ConnectionError", "ConnectError", "URLError", "gaierror"}


def _place(name: Any) -> str:
    """With links resolved in all but the last part."""
    folder, file = os.path.split(os.path.abspath(os.fsdecode(name)))
    return os.path.join(os.path.realpath(folder), file)


def make_writable(name: Any, keep: bool) -> None:
    path = _place(name)
    if path.startswith(_MIRROR) and os.path.islink(path) and os.path.isfile(path):
        real = os.path.realpath(path)
        os.unlink(path)
        if keep:
            shutil.copyfile(real, path)


def _mirror_data_sets(config: Any) -> None:
    """`datasets` takes locks and writes results beside the files that it reads."""
    own, users = FOLDER / "tmp/datasets", config.HF_DATASETS_CACHE
    if not own.exists() and os.path.isdir(users):
        skipped = shutil.ignore_patterns("*.lock", "downloads")
        shutil.copytree(os.path.abspath(users), own, ignore=skipped, copy_function=os.symlink)
    config.HF_DATASETS_CACHE = own
    config.DOWNLOADED_DATASETS_PATH = own / "downloads"
    config.EXTRACTED_DATASETS_PATH = own / "downloads/extracted"


def _note_need_of_network() -> None:
    """The script's own error would only advise checking the connection."""
    error, seen = getattr(sys, "last_value", None), []
    while error is not None and error not in seen:
        names = {kind.__name__ for kind in type(error).__mro__}
        if names & _NETWORK_ERRORS and not isinstance(
            error, (BrokenPipeError, ConnectionResetError)
        ):
            (FOLDER / "offline").touch()
        seen.append(error)
        error = error.__cause__ or error.__context__


def install() -> None:
    atexit.register(_note_need_of_network)
    if not os.path.isdir(_MIRROR):
        return
    imports.after("datasets.config", _mirror_data_sets)
    # DataLoader's workers need /dev/shm, so Landlock has to leave it open.
    shared = tuple(f"/dev/shm/{name}/" for name in os.listdir("/dev/shm"))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        opens = event == "open" and arguments[2] & _WRITES
        if not opens and event not in ("os.remove", "os.rename", "os.truncate", "shutil.rmtree"):
            return
        for name in arguments[: 2 if event == "os.rename" else 1]:
            if not isinstance(name, int) and f"{_place(name)}/".startswith(shared):
                raise PermissionError(errno.EACCES, "a plan changes no real file", name)
        if opens and not isinstance(arguments[0], int):
            make_writable(arguments[0], keep=not arguments[2] & os.O_TRUNC)

    sys.addaudithook(audit)
