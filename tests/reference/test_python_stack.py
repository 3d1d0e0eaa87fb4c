"""Stacks read without the GIL are those of Python's own traceback, in every Python at hand."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = r"""
import asyncio, ctypes, os, sys, threading, traceback

assert ctypes.PyDLL(sys.argv[1]).probe_attach() & 1  # a bool
probe = ctypes.CDLL(sys.argv[1])  # its calls let go of the GIL
probe.probe_frames.restype = ctypes.c_char_p
probe.probe_fingerprint.restype = ctypes.c_uint64
stacks, wrong = {}, []

def check():
    ours, key, theirs = probe.probe_frames(), probe.probe_fingerprint(), traceback.extract_stack()
    lines = [f"{frame.filename}:{frame.lineno}:{frame.name}" for frame in reversed(theirs)]
    if os.fsdecode(ours).splitlines() != lines[:512] or stacks.setdefault(key, ours) != ours:
        wrong.append((ours, lines))

class Thing:
    def __init__(self):
        check()
    def __del__(self):
        check()

class Module:
    def __call__(self, *inner, **keywords):
        return inner[0](*inner[1:]) if inner else [probe.probe_object(it) for it in (1, 0)]

def watch(code):
    return ctypes.PyDLL(sys.argv[1]).probe_watch(ctypes.py_object(code)) & 1

probe.probe_object.restype = ctypes.c_void_p
assert watch(Module.__call__.__code__)

def check_objects():
    outer, middle, inner = Module(), Module(), Module()
    if outer(middle, inner) != [id(outer), id(inner)] or probe.probe_object(0) is not None:
        wrong.append("the objects of the watched method")

def generator():
    yield check()
    yield from map(lambda _: check(), range(2))

async def coroutine():
    await asyncio.sleep(0)
    check()

def deep(frames):
    return deep(frames - 1) if frames else check()

def everything():
    for _ in range(100):  # until the interpreter has specialised the calls
        Thing()
        check_objects()
        [*generator()]
    asyncio.run(coroutine())
    deep(100)
    for i in range(50):  # each dies before the next takes its address
        exec(compile("\n" * (i % 3) + "check()", f"{i:02} é 漢 🙂 \udcff.py", "exec"))

everything()
threads = [threading.Thread(target=everything) for _ in range(3)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
sys.settrace(lambda frame, event, value: sys.gettrace())
everything()
sys.settrace(None)
assert not wrong, wrong[0]
assert len({probe.probe_fingerprint() for _ in range(3)}) == 1

def depth(frames):
    return depth(frames - 1) if frames else probe.probe_frames().count(b"\n")
assert depth(600) == 512
print(len(stacks))

# The interpreter frees a daemon thread's frames as it ends.
def read_for_ever():
    while True:
        probe.probe_frames()
threading.Thread(target=read_for_ever, daemon=True).start()
probe.probe_detach()
assert probe.probe_frames() == b""
"""


def find_pythons():
    folders = [*os.get_exec_path(), *Path.home().glob(".pyenv/versions/*/bin")]
    found = {f"3.{sys.version_info.minor}": sys.executable}
    for minor in range(9, 30):
        for path in (Path(folder, f"python3.{minor}") for folder in folders):
            if os.access(path, os.X_OK) and path.parent.name != "shims":
                found.setdefault(f"3.{minor}", path)
    return found


PYTHONS = find_pythons()


@pytest.fixture(scope="module")
def probe(root, tmp_path_factory):
    library = tmp_path_factory.mktemp("probe") / "probe.so"
    sources = (
        "tests/reference/python_stack_probe.cpp",
        "tools/pytorch/unfrag/native/python_stack.cpp",
    )
    flags = "-std=c++17", "-O2", "-fPIC", "-shared", "-I.", "-Iinclude"
    subprocess.run(["g++", *flags, *sources, "-o", library], cwd=root, check=True)
    return library


@pytest.mark.parametrize("release", PYTHONS)
def test_stacks_are_pythons_own(probe, release):
    command = [PYTHONS[release], "-c", CHECKS, probe]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert int(result.stdout) > 50


def test_nothing_in_it_can_take_the_gil(probe):
    imports = subprocess.check_output(["nm", "-Du", probe], text=True)
    assert "PyGILState_GetThisThreadState" in imports
    assert not re.search("PyGILState_Ensure|PyEval_(Acquire|Restore)", imports)
