"""usage: memtracker.py SCRIPT [ARGUMENT...]     prints the peak that PyTorch's own estimator finds

MemTracker under FakeTensorMode needs edits to a script. This makes them from outside: it moves
models itself, and keeps no statistics by module, which would forbid a second step.
"""

import runpy
import sys

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from torch.optim.optimizer import register_optimizer_step_post_hook

STEPS = 2  # the second has the optimizer's state


class Totals(MemTracker):
    def _pre_fw_hook(self, *_):
        pass

    _post_fw_hook = _pre_bw_hook = _post_bw_hook = _pre_fw_hook


def count_step(*_):
    steps.append(None)
    if len(steps) == STEPS:
        sys.exit()


def convert(module, function, recurse=True):
    """Module.to() cannot swap fake parameters that are being tracked."""
    converted = {}  # so that tied weights stay tied
    for part in module.modules():
        for tensors in (part._parameters, part._buffers):
            for name, old in tensors.items():
                if old is not None and old not in converted:
                    new = function(old.detach())
                    is_weight = isinstance(old, torch.nn.Parameter)
                    converted[old] = (
                        torch.nn.Parameter(new, old.requires_grad) if is_weight else new
                    )
                tensors[name] = converted.get(old)
    return module


steps, tracker = [], Totals()
del sys.argv[0]
torch.nn.Module._apply = convert
register_optimizer_step_post_hook(count_step)
try:
    with FakeTensorMode(allow_non_fake_inputs=True), tracker:
        runpy.run_path(sys.argv[0], run_name="__main__")
except SystemExit:
    pass
peaks = tracker.get_tracker_snapshot("peak")
print("tracked", max(peak["Total"] for device, peak in peaks.items() if device.type == "cuda"))
