"""Runs PyTorch jobs that fail for a known reason, and again with the report's top fix pasted."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pasting
import pytorch

JOBS = Path(__file__).resolve().parents[1] / "reference/causes"


class Job(NamedTuple):
    script: Path
    arguments: tuple = ()
    kind: str | None = None
    held_by: str | None = None
    edit: tuple = ()  # as for pasting.paste()
    mebibytes: int = 1024
    needs: tuple = ()  # packages that the tests' environments lack


class Run:
    def __init__(self, folder):
        self.folder = folder
        self.output = (folder / "output.txt").read_text()
        self.status = int((folder / "status.txt").read_text())
        self.peak = int(re.findall(r"^peak (\d+)$", self.output, re.MULTILINE)[-1])
        devices = json.loads(self.report("--json"))["devices"]
        ooms = [it for one in devices for it in (*one["ooms"], one["spill"]) if it]
        self.oom = ooms[-1] if ooms else None
        self.cause = (self.oom and self.oom["cause"]) or {}
        self.fix = self.oom["fixes"][0] if self.oom and self.oom["fixes"] else None

    def report(self, *flags):
        (recording,) = filter(
            Path.is_file, [*self.folder.rglob("*.db"), self.folder / "run.pickle"]
        )
        command = [pytorch.BUILD / "unfrag", "report", recording, *flags]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def launch(folder, jobs, options=(), scripts=(), version=pytorch.DEFAULT, rank=None):
    """`jobs` are by name, as are any `scripts` that stand in for theirs. `options` are those of
    unfrag.install(), or None for a snapshot."""
    described = []
    for name, job in jobs.items():
        (folder / name).mkdir(parents=True)
        script = job.script
        if name in scripts:
            script = folder / name / script.name
            script.write_text(scripts[name])
        described.append(
            {
                "script": str(script),
                "arguments": job.arguments,
                "folder": str(folder / name),
                "path": [str(job.script.parent), str(JOBS)],
                "capacity": job.mebibytes << 20,
                "options": None if options is None else dict(options),
            }
        )
    (folder / "jobs.json").write_text(json.dumps(described))
    paths = (str(pytorch.BUILD / "python"), os.environ.get("PYTHONPATH", ""))
    env = {"PYTHONPATH": ":".join(filter(None, paths)), "PYTHONDONTWRITEBYTECODE": 1}
    if rank is not None:
        env.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=2)
    card = {"no_bytes": True, "devices": 1 if rank is None else 2}
    command = (JOBS / "launch.py", folder / "jobs.json")
    pytorch.run(*command, env=env, version=version, timeout=3600, **card)
    return {name: Run(folder / name) for name in jobs}


def launch_fixed(folder, jobs, failed, **settings):
    scripts = {
        name: pasting.paste(job.script.read_text(), failed[name].fix["code"], job.edit)
        for name, job in jobs.items()
    }
    return launch(folder, jobs, scripts=scripts, **settings)
