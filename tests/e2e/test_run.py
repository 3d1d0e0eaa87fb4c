"""`unfrag run` with no PyTorch: what passes through, what it costs, and where it will record."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys

import pytest

PYTHON = sys.executable
HOST = re.sub(r"[^A-Za-z0-9_.-]", "_", socket.gethostname())
SETTINGS = (
    "import json, os; "
    "print(json.dumps({k: v for k, v in os.environ.items() if k.startswith('UNFRAG_')}))"
)


@pytest.fixture(autouse=True)
def outside_any_launcher(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("UNFRAG_", "SLURM_", "OMPI_", "PMI_", "PYTHON")) or "RANK" in name:
            monkeypatch.delenv(name)


def settings(unfrag, *flags, **options):
    return json.loads(unfrag("run", *flags, PYTHON, "-c", SETTINGS, **options).stdout)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


# ---- Passing through ----


@pytest.mark.parametrize("code", [0, 1, 2, 3, 42, 255])
def test_the_exit_code_is_the_commands(unfrag, code):
    result = unfrag("run", PYTHON, "-c", f"raise SystemExit({code})", code=code)
    assert (result.stdout, result.stderr) == ("", "")


def test_arguments_and_streams_are_the_commands(unfrag):
    words = ["--help", "--json", "--record", "x", "--", "", "a b", "$HOME", "é\n", "-h", b"\xff"]
    script = "import sys; print(ascii([sys.argv[1:], sys.stdin.read()])); sys.stderr.write('e')"
    result = unfrag("run", "--", PYTHON, "-c", script, *words, stdin="typed")
    assert result.stdout == ascii([[os.fsdecode(word) for word in words], "typed"]) + "\n"
    assert result.stderr == "e"
    assert unfrag("run", "echo", "--help", "--json").stdout == "--help --json\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_reaches_the_command_itself(unfrag, number):
    script = "import os, time; print(os.getpid(), flush=True); time.sleep(60)"
    with subprocess.Popen(
        [unfrag.path, "run", PYTHON, "-c", script],
        cwd=unfrag.cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: [signal.signal(n, signal.SIG_DFL) for n in (1, 2)],  # noqa: PLW1509
    ) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(number)
        assert process.wait(30) == -number


@pytest.mark.parametrize("through_python", [False, True])
def test_the_process_is_as_it_was_given(unfrag, build, through_python):
    """OpenMP, which the command links, would pin it to one core; Python would ignore SIGPIPE."""
    probe = "grep -E '^(Sig(Blk|Ign)|Cpus_allowed):' /proc/self/status; ls /proc/self/fd; umask"
    env = {**os.environ, "OMP_PROC_BIND": "true", "PYTHONPATH": str(build / "python")}
    command = [PYTHON, "-m", "unfrag"] if through_python else [unfrag.path]
    plain, wrapped = (
        subprocess.check_output([*launcher, "sh", "-c", probe], env=env, cwd=unfrag.cwd)
        for launcher in ([], [*command, "run"])
    )
    assert wrapped == plain


@pytest.mark.parametrize("nested", [False, True])
def test_an_existing_sitecustomize_runs_once_and_the_path_is_untouched(unfrag, nested):
    site = unfrag.cwd / "their site"
    site.mkdir()
    (site / "sitecustomize.py").write_text("print('theirs')\nMARK = 7\n")
    script = "import sitecustomize, sys; print(sitecustomize.MARK, sys.path)"
    plain = subprocess.check_output(
        [PYTHON, "-c", script], env={**os.environ, "PYTHONPATH": str(site)}, text=True
    )
    inner = [unfrag.path, "run"] * nested
    result = unfrag("run", *inner, PYTHON, "-c", script, env={"PYTHONPATH": site})
    assert plain.startswith("theirs\n7 [")
    assert (result.stdout, result.stderr) == (plain, "")


def test_a_broken_sitecustomize_is_reported_as_python_would(unfrag):
    (unfrag.cwd / "sitecustomize.py").write_text("import no_such_module\n")
    result = unfrag("run", PYTHON, "-c", "print(1)", env={"PYTHONPATH": unfrag.cwd})
    assert result.stdout == "1\n"
    assert "No module named 'no_such_module'" in result.stderr


def test_a_command_that_cannot_run(unfrag):
    (unfrag.cwd / "train.py").write_text("")
    (unfrag.cwd / "orphan").write_text("#!/no/such/interpreter\n")
    (unfrag.cwd / "orphan").chmod(0o755)
    assert "no such command" in unfrag.error("run", "no-such-command", code=127)
    assert "`unfrag run python train.py`" in unfrag.error("run", "train.py", code=127)
    assert "not an executable file" in unfrag.error("run", "./train.py", code=126)
    assert "not an executable file" in unfrag.error("run", "/", code=126)
    assert "before `unfrag run`" in unfrag.error("run", "A=1", "true", code=127)
    assert "interpreter" in unfrag.error("run", "./orphan", code=127)


# ---- Cost ----


def test_a_python_without_torch_loads_and_writes_nothing(unfrag):
    script = "import sys; print(sorted(set(sys.modules) - {'sitecustomize'}))"
    (unfrag.cwd / "sitecustomize.py").write_text("")  # in place of the system's
    env = {"PYTHONPATH": str(unfrag.cwd), "PYTHONDONTWRITEBYTECODE": "1"}
    plain = subprocess.check_output([PYTHON, "-c", script], env={**os.environ, **env}, text=True)
    result = unfrag("run", PYTHON, "-c", script, env={**env, "UNFRAG_CACHE": unfrag.cwd / "cache"})
    assert (result.stdout, result.stderr) == (plain, "")
    assert names(unfrag.cwd) == ["sitecustomize.py"]


def test_a_grandchild_is_covered_and_imports_this_package(unfrag, build):
    script = "import unfrag; unfrag.step(); print(unfrag.__file__)"
    result = unfrag("run", "sh", "-c", 'cd / && "$0" -c "$1"', PYTHON, script)
    assert result.stdout == f"{build.resolve()}/python/unfrag/__init__.py\n"


@pytest.mark.parametrize(
    ("words", "flag"),
    [
        (["-I", "-c", "pass"], "I"),
        (["-uE", "-c", "pass"], "E"),
        (["-W", "ignore", "-X", "utf8", "-S", "-c", "pass"], "S"),
        (["-Wignore::ImportWarning", "-c", "pass"], None),
        (["-c", "pass", "-I"], None),
        (["-cIndexError"], None),
        (["/dev/null", "-E"], None),
    ],
)
def test_it_says_where_python_would_skip_it(unfrag, words, flag):
    said = unfrag("run", "env", PYTHON, *words).stderr
    assert f"under -{flag}, Python does not load unfrag" in said if flag else said == ""


def test_it_reads_a_scripts_first_line_for_such_a_flag(unfrag):
    (unfrag.cwd / "tool").write_text(f"#!{PYTHON} -E\n")
    (unfrag.cwd / "tool").chmod(0o755)
    assert "under -E" in unfrag("run", "./tool").stderr


# ---- Flags ----


def test_flags_become_variables(unfrag):
    flags = ["--spill", "2GiB", "--memory", "1.5", "GB", "--headroom=0", "--record", "a b é.db"]
    assert settings(unfrag, *flags) == {
        "UNFRAG_SPILL": str(2 << 30),
        "UNFRAG_MEMORY": "1500000000",
        "UNFRAG_HEADROOM": "0",
        "UNFRAG_RECORD": str(unfrag.cwd / "a b é.db"),
    }
    stale = {"UNFRAG_SPILL": 5, "UNFRAG_RECORD": "/old.db"}
    assert settings(unfrag, "--observe", "--no-record", env=stale) == {
        "UNFRAG_OBSERVE": "1",
        "UNFRAG_RECORD": "",
    }


def test_the_command_is_passed_on_as_a_shell_would_read_it(unfrag):
    words = [
        "sh",
        "-c",
        'printf %s "$_UNFRAG_COMMAND"',
        "it's",
        "",
        "a b",
        "$(x)",
        "*",
        "é",
        "-n=1",
    ]
    assert unfrag("run", "--no-record", *words).stdout == shlex.join(words)


def test_jobs_that_start_together_get_different_names(unfrag):
    first, second = (settings(unfrag)["UNFRAG_RECORD"] for _ in range(2))
    assert re.fullmatch(re.escape(str(unfrag.cwd)) + r"/unfrag-\d{8}-\d{6}-\d+\.db", first)
    assert first != second


def test_the_tasks_of_a_slurm_step_get_one_folder(unfrag):
    job = {"SLURM_JOB_ID": 77, "SLURM_STEP_ID": 1, "SLURM_STEP_NUM_TASKS": 2}
    paths = {settings(unfrag, env={**job, "SLURM_PROCID": n})["UNFRAG_RECORD"] for n in (0, 1)}
    assert paths == {f"{unfrag.cwd}/unfrag-job77.1/"}


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "needs a command to run"),
        (["--observe", "--spill", "1G", "true"], "--spill needs unfrag's allocator"),
        (["--observe", "--memory", "1G", "true"], "--memory needs unfrag's allocator"),
        (["--record", "a", "--no-record", "true"], "choose one"),
        (["--memory", "24", "true"], "needs a unit"),
        (["--spill", "16K", "true"], "too small"),
        (["--spill", "lots", "true"], "'lots'"),
        (["--json", "true"], "standard output"),
        (["--record", "missing/run.db", "true"], "cannot write missing/run.db"),
        (["--record", "/dev/null", "--force", "true"], "not a regular file"),
        (["--record", "/dev/null/", "true"], "not a folder"),
    ],
)
def test_refusals(unfrag, words, reason):
    assert reason in unfrag.error("run", *words)
    assert names(unfrag.cwd) == []


def test_help_offers_no_json_and_says_why(unfrag):
    text = unfrag("run", "--help").stdout
    assert "\n  --json" not in text
    assert "there is no --json here" in " ".join(text.split())


# ---- Earlier recordings ----


@pytest.mark.parametrize("earlier", ["run.db", "run.db-wal"])
def test_a_recording_is_replaced_only_by_force(unfrag, earlier):
    start = bytes.fromhex("377f0682")  # of a write-ahead log
    (unfrag.cwd / earlier).write_bytes(start)
    assert "--force" in unfrag.error("run", "--record", "run.db", "touch", "started")
    unfrag("run", "--record", "run.db", "--force", "mistyped", code=127)
    assert names(unfrag.cwd) == [earlier]
    assert (unfrag.cwd / earlier).read_bytes() == start
    unfrag("run", "--record", "run.db", "--force", "touch", "started")
    assert names(unfrag.cwd) == ["started"]


def test_in_a_folder_only_this_machines_recordings_count(unfrag):
    folder = unfrag.cwd / "ranks"
    folder.mkdir()
    others = ["notes.txt", f"{HOST}-b-rank0.db", f"{HOST}-rank0.db.bak", f"x{HOST}-rank0.db"]
    own = [f"{HOST}-{end}" for end in ("rank0.db", "rank0.db-wal", "rank12.3.db", "pid5.db")]
    for name in others:
        (folder / name).touch()
    unfrag("run", "--record", "ranks", "true")
    for name in own:
        (folder / name).touch()
    assert "already holds" in unfrag.error("run", "--record", "ranks/", "true")

    def as_rank(rank, code, **env):
        env = {"RANK": rank, "WORLD_SIZE": 16, **env}
        unfrag("run", "--record", "ranks", "true", env=env, code=code)

    as_rank(1, code=0)
    as_rank(12, code=2)
    as_rank(12, code=0, TORCHELASTIC_RESTART_COUNT=1)
    assert names(folder) == sorted(others + own)
    unfrag("run", "--record", "ranks", "--force", "true")
    assert names(folder) == sorted(others)


# ---- Where the command is ----


def copy_of_build(build, folder):
    shutil.copytree(build / "python/unfrag/boot", folder / "python/unfrag/boot")
    return shutil.copy(build / "unfrag", folder)


def test_a_folder_with_an_odd_name_and_a_link(unfrag, build):
    folder = unfrag.cwd / "my tööls $x"
    unfrag.path = unfrag.cwd / "link"
    unfrag.path.symlink_to(copy_of_build(build, folder))
    result = unfrag("run", "printenv", "PYTHONPATH", env={"PYTHONPATH": ""})
    assert result.stdout == f"{folder}/python/unfrag/boot\n"


def test_a_command_that_cannot_hand_on_its_package_says_so(unfrag, build):
    unfrag.path = copy_of_build(build, unfrag.cwd / "a:b")
    assert "colon" in unfrag.error("run", "true", code=None)
    unfrag.path = shutil.copy(build / "unfrag", unfrag.cwd)
    assert "Python package" in unfrag.error("run", "true", code=None)
