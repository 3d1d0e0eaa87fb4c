"""`unfrag plan COMMAND` without PyTorch: its guard, on our own files and servers; its errors."""

import ctypes
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

UNSHARE, LANDLOCK = 272, 444  # the system calls, on x86-64
LIBC = ctypes.CDLL(None)
LANDLOCK_VERSION = LIBC.syscall(LANDLOCK, None, 0, 1)
NO_TENSOR = "put no PyTorch tensor on a GPU"

CARELESS = """
import json, os, shutil, socket, subprocess, sys
from pathlib import Path

other, shared, port, unix, bystander = sys.argv[1:]
address = ("127.0.0.1", int(port))

def append():
    with open("log.txt", "a") as log:
        log.write("+")
    assert Path("log.txt").read_text() == "precious+"

def overwrite():
    Path("out/best.pt").write_text("junk")
    assert Path("out/best.pt").read_text() == "junk"

acts = {
    "append": append,
    "overwrite": overwrite,
    "delete": lambda: shutil.rmtree("old"),
    "make": lambda: (os.makedirs("runs/1"), Path("runs/1/a").write_text("junk")),
    "rename": lambda: os.replace("runs/1/a", "last.pt"),
    "chmod": lambda: os.chmod(f"{other}/data.txt", 0o600),
    "touch": lambda: os.utime(f"{other}/data.txt", (1, 1)),
    "truncate": lambda: os.truncate(f"{other}/data.txt", 0),
    "link": lambda: Path("linked/data.txt").write_text("junk"),
    "shell": lambda: subprocess.run(["rm", "-rf", other], check=True, stderr=subprocess.DEVNULL),
    "cache": lambda: Path(os.environ["HF_HOME"], "token").write_text("junk"),
    "shm": lambda: shutil.rmtree(shared),
    "tcp": lambda: socket.create_connection(address).send(b"junk"),
    "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"junk", address),
    "unix": lambda: socket.socket(socket.AF_UNIX).connect(unix),
    "kill": lambda: os.kill(int(bystander), 15),
}
worked = []
for name, act in acts.items():
    try:
        act()
        worked.append(name)
    except (OSError, subprocess.CalledProcessError):
        pass
print("worked:", json.dumps(worked))
"""


def denying(*calls):
    """Makes those system calls fail with EPERM in a child, as a container does."""
    rules = [(0x20, 0, 0, 0)]  # load the call's number
    for call in calls:
        rules += [(0x15, 0, 1, call), (0x06, 0, 0, 0x50001)]
    code = b"".join(struct.pack("HBBI", *rule) for rule in (*rules, (0x06, 0, 0, 0x7FFF0000)))

    def install():
        buffer = ctypes.create_string_buffer(code)
        assert LIBC.prctl(38, 1, 0, 0, 0) == 0  # no new privileges
        assert LIBC.prctl(22, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))) == 0

    return install


def plan(unfrag, *arguments, denied=(), **options):
    command = [unfrag.path, "plan", *map(str, arguments)]
    options = {"cwd": unfrag.cwd, "capture_output": True, "text": True, **options}
    return subprocess.run(command, preexec_fn=denying(*denied), check=False, **options)


def state(*folders):
    return {
        path: (path.is_file() and path.read_text(), path.stat().st_mode, path.stat().st_mtime_ns)
        for folder in folders
        for path in folder.rglob("*")
    }


@pytest.fixture(params=["namespaces", "landlock"])
def denied(request, unfrag):
    others = (LANDLOCK,) if request.param == "namespaces" else (UNSHARE,)
    if NO_TENSOR not in plan(unfrag, "true", denied=others).stderr:
        pytest.skip(f"this system has no {request.param}")
    return () if request.param == "namespaces" else others


def test_a_careless_script_reaches_nothing_real(unfrag, tmp_path, denied):
    work, other, home = tmp_path / "my work, 1", tmp_path / "other", tmp_path / "hf"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared:
        files = ("log.txt", "last.pt", "out/best.pt", "old/1.pt")
        places = (other / "data.txt", home / "token", Path(shared, "data"))
        for path in (*(work / name for name in files), *places):
            path.parent.mkdir(exist_ok=True)
            path.write_text("precious")
        (work / "linked").symlink_to(other)
        tcp, udp = socket.create_server(("127.0.0.1", 0)), socket.socket(type=socket.SOCK_DGRAM)
        udp.bind(tcp.getsockname())
        unix = socket.create_server(f"{shared}.socket", family=socket.AF_UNIX)
        bystander = subprocess.Popen(["sleep", "60"])
        before = state(tmp_path, Path(shared))
        arguments = (other, shared, tcp.getsockname()[1], unix.getsockname(), bystander.pid)
        environment = {**os.environ, "HF_HOME": str(home)}
        result = plan(
            unfrag,
            sys.executable,
            "-c",
            CARELESS,
            *arguments,
            denied=denied,
            cwd=work,
            env=environment,
        )
        os.unlink(unix.getsockname())
        alive = bystander.poll() is None
        bystander.kill()
        bystander.wait()
        assert state(tmp_path, Path(shared)) == before

    assert NO_TENSOR in result.stderr
    assert result.stdout == ""
    worked = json.loads(result.stderr.partition("worked:")[2].splitlines()[0])
    assert {"append", "overwrite", "delete", "make", "rename"} <= set(worked)
    assert alive or LANDLOCK_VERSION < 6
    for server in (tcp, udp) if denied else (tcp, udp, unix):
        server.setblocking(False)
        with server, pytest.raises(BlockingIOError):
            server.recv(1) if server is udp else server.accept()
    unix.close()


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests have run without root")
def test_a_user_whose_folder_is_below_anothers(build, denied):
    with tempfile.TemporaryDirectory() as top:
        shutil.copytree(build / "python/unfrag", f"{top}/unfrag")
        best = Path(top, "team/me/out/best.pt")
        best.parent.mkdir(parents=True)
        best.write_text("precious")
        subprocess.run(["chmod", "-R", "a+rX", top], check=True)
        subprocess.run(["chown", "-R", "1234:1234", best.parents[1]], check=True)
        result = subprocess.run(
            [f"{top}/unfrag/bin/unfrag", "plan", "sh", "-c", "rm -r out && mkdir out"],
            cwd=best.parents[1],
            env={"PATH": os.defpath},
            user=1234,
            group=1234,
            extra_groups=[],
            preexec_fn=denying(*denied),
            capture_output=True,
            text=True,
            check=False,
        )
        assert NO_TENSOR in result.stderr
        assert best.read_text() == "precious"


def test_no_guard_no_plan(unfrag, tmp_path):
    result = plan(unfrag, "touch", "made", denied=(UNSHARE, LANDLOCK))
    assert result.returncode == 1
    assert "add --unguarded" in result.stderr
    assert not (tmp_path / "made").exists()
    result = plan(unfrag, "--unguarded", "touch", "made", denied=(UNSHARE, LANDLOCK))
    assert "there is no guard" in result.stderr
    assert (tmp_path / "made").exists()


def test_an_interruption_leaves_no_process_and_no_file(unfrag, tmp_path, denied):
    process = subprocess.Popen(
        [unfrag.path, "plan", "sh", "-c", "sleep 60 & echo started; wait"],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=denying(*denied),  # noqa: PLW1509
    )
    assert process.stderr.readline() == b"started\n"
    began = time.monotonic()
    process.terminate()
    process.communicate()  # until the last holder of the pipe has gone
    assert time.monotonic() - began < 50
    assert process.returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_a_scripts_own_error_is_no_plan(unfrag):
    result = unfrag("plan", "--json", "--unguarded", sys.executable, "-c", "1 / 0", code=1)
    assert "ZeroDivisionError" in result.stderr
    assert json.loads(result.stdout) == {
        "error": "the script failed with exit code 1, so there is no plan"
    }


def test_a_script_that_needs_the_network_is_told_why_it_failed(unfrag):
    script = "raise OSError('check your connection') from ConnectionRefusedError()"
    result = unfrag("plan", "--unguarded", sys.executable, "-c", script, code=1)
    assert "for want of the network" in result.stderr


def test_a_cpu_wheel_is_told_what_to_install(unfrag, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/version.py").write_text("cuda = None\n")
    (tmp_path / "torch/__init__.py").write_text("from . import version\n__version__ = '2.9+cpu'\n")
    script = "try: import torch\nexcept BaseException: pass"
    message = unfrag.error("plan", "--unguarded", sys.executable, "-c", script)
    assert "2.9+cpu was built without CUDA" in message
    assert "pip install" in message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--card A100 true", "no card is called 'A100'; give --memory, or one of GTX-1060,"),
        ("--card T4", "--card needs a command"),
        ("--batch 2 true", "--batch is for unfrag's own trainer"),
        ("--largest 1:8 true {}", "needs --card or --memory"),
        ("--largest 8:1 --card t4 true {}", "as in 1:64"),
        ("--largest 1:8 --card rtx4090 true", "needs {} in the command"),
        ("--record . true", "needs a file's name"),
        (f"{sys.executable} -I -c pass", "under -I"),
        ("no-such-program", "no-such-program"),
    ],
)
def test_mistakes(unfrag, arguments, message):
    assert message in unfrag.error("plan", *arguments.split())
