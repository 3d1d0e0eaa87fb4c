"""usage: fetch.py MODEL REVISION CACHE

Lays a model out in CACHE as huggingface_hub would, but with holes in place of its weights. It runs
outside the guard, in the script's Python, and only reads from the hub.
"""

from __future__ import annotations

import importlib
import json
import os
import shutil
import struct
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

SMALL_FILES = (".json", ".txt", ".model", ".py", ".jinja", ".tiktoken", ".yaml", ".spm")
MOST_HEADER_BYTES = 100_000_000  # the format's own limit
TIMEOUT_SECONDS = 60


def _open(url: str, headers: dict[str, str], first_bytes: int | None = None) -> Any:
    request = urllib.request.Request(url)
    for name, value in headers.items():  # a token must not follow a redirect to another host
        request.add_unredirected_header(name, value)
    if first_bytes:
        request.add_header("Range", f"bytes=0-{first_bytes - 1}")
    return urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)


def _fetch_header(url: str, headers: dict[str, str], path: Path) -> None:
    with _open(url, headers, 8) as response:
        length = 8 + struct.unpack("<Q", response.read(8))[0]
    if length > MOST_HEADER_BYTES:
        raise ValueError(f"{path.name} is not a safetensors file")
    with _open(url, headers, length) as response:
        header = response.read(length)
    tensors = (it for name, it in json.loads(header[8:]).items() if name != "__metadata__")
    size = length + max((tensor["data_offsets"][1] for tensor in tensors), default=0)
    path.write_bytes(header)
    os.truncate(path, size)


def _stays_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def fetch(model: str, revision: str, folder: Path) -> None:
    hub = importlib.import_module("huggingface_hub")
    about = hub.HfApi().model_info(model, revision=None if revision == "main" else revision)
    headers = importlib.import_module("huggingface_hub.utils").build_hf_headers()
    has_safetensors = any(file.rfilename.endswith(".safetensors") for file in about.siblings)
    snapshot = folder / "snapshots" / Path(about.sha).name
    for file in about.siblings:
        name, path = file.rfilename, snapshot / file.rfilename
        if not _stays_inside(name):
            continue
        url = hub.hf_hub_url(model, name, revision=about.sha)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if name.endswith(".safetensors"):
                _fetch_header(url, headers, path)
            elif name.endswith(SMALL_FILES) or (name.endswith(".bin") and not has_safetensors):
                with _open(url, headers) as response, path.open("wb") as stream:
                    shutil.copyfileobj(response, stream)
        except urllib.error.HTTPError as error:
            if error.code != 404:  # a mirror may list files that it lacks
                raise
    if _stays_inside(revision):
        (folder / "refs" / revision).parent.mkdir(parents=True, exist_ok=True)
        (folder / "refs" / revision).write_text(snapshot.name)


def main(model: str, revision: str, cache: str) -> None:
    folder = Path(cache, f"models--{model.replace('/', '--')}")
    is_first = not folder.exists()
    try:
        fetch(model, revision, folder)
    except Exception as error:
        if is_first:
            shutil.rmtree(folder, ignore_errors=True)
        sys.exit(f"unfrag: cannot fetch {model}: {(str(error) or repr(error)).splitlines()[0]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
