"""Gives the script the Hugging Face models that it names, in a cache of the plan's own.

A model that the user's cache has whole is linked. Any other is asked of the command, which runs
fetch.py outside the guard, since the script has no network.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

from . import imports
from .findings import FOLDER

CACHE = FOLDER / "hub"
WEIGHTS = ("*.safetensors", "*.bin")

_lock = threading.Lock()
_provided: set[tuple[str, str]] = set()


def _users_cache() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{caches}/huggingface"
    named = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return Path(os.path.expanduser(named or f"{home}/hub"))


def _fetch(model: str, revision: str) -> None:
    request, draft = FOLDER / "fetch", FOLDER / f"fetch.{os.getpid()}"
    draft.write_text(f"{sys.executable}\n{model}\n{revision}\n")
    draft.replace(request)
    while request.exists():
        time.sleep(0.05)


def _provide(name: str, repository: str, kind: str, revision: str) -> None:
    own, users = CACHE / name, Path(os.environ["UNFRAG_PLAN_HUB"], name)
    has_weights = any(any(users.glob(f"snapshots/**/{pattern}")) for pattern in WEIGHTS)
    fetched = any((own / part / revision).exists() for part in ("refs", "snapshots"))
    if kind == "model" and not has_weights and not fetched and not own.is_symlink():
        _fetch(repository, revision)
    if users.exists() and not own.exists():
        own.symlink_to(users)


def _revision_asked_for() -> str:
    """Each of huggingface_hub's functions that look into the cache has it as an argument."""
    frame: FrameType | None = sys._getframe(2)
    while frame and "revision" not in frame.f_code.co_varnames:
        frame = frame.f_back
    return str(frame and frame.f_locals.get("revision") or "main")


def _watch(module: Any) -> None:
    """Every look into the cache starts by asking for the folder's name."""
    name_of = module.repo_folder_name

    def provide_and_name(*, repo_id: str, repo_type: str) -> str:
        name: str = name_of(repo_id=repo_id, repo_type=repo_type)
        revision = _revision_asked_for()
        with _lock:
            if (name, revision) not in _provided:
                _provided.add((name, revision))
                _provide(name, repo_id, repo_type, revision)
        return name

    module.repo_folder_name = provide_and_name


def install() -> None:
    os.environ.setdefault("UNFRAG_PLAN_HUB", str(_users_cache()))
    os.environ.update(HF_HUB_CACHE=str(CACHE), HF_HUB_OFFLINE="1")
    os.environ.pop("TRANSFORMERS_CACHE", None)
    CACHE.mkdir(exist_ok=True)
    imports.after("huggingface_hub.file_download", _watch)
