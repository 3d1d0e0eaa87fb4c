"""The compiled adapter (native/unfrag_torch.h), which replaces or observes PyTorch's allocator."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import shlex
import sys
from typing import Any

from . import _cache, _destination, _library, _sharing, _toolchain
from ._base import Error, say
from ._engine import Leak, Usage
from ._library import AUTO
from ._modules import ModuleNames
from ._options import Options


def load_adapter(torch: Any) -> ctypes.PyDLL:
    _library.load()
    path = _cache.adapter(_toolchain.Target(torch))
    try:
        adapter = ctypes.PyDLL(str(path))
    except OSError as error:
        raise Error(f"unfrag's adapter does not load ({error}; delete it to try again)") from None
    adapter.uf_torch_start.argtypes = [ctypes.POINTER(_library.HeapOptions)]
    adapter.uf_torch_start.restype = ctypes.c_char_p
    return adapter


class NativeEngine:
    def __init__(
        self, torch: Any, options: Options, path: str, rank: _destination.Rank | None
    ) -> None:
        self.file: str | None = None
        self._torch, self._options = torch, options
        self._device_count: int = torch._C._cuda_getDeviceCount()
        _library.check_driver()  # now, while PyTorch's allocator can still be kept
        self._adapter = load_adapter(torch)
        # The same library, for calls that may wait for a heap and so must not hold the GIL.
        self._unlocked = ctypes.CDLL(self._adapter._name)
        self._unlocked.uf_torch_heap.restype = ctypes.c_void_p
        self._recorder: _library.Recorder | None = None
        if path:
            self._open_recording(path, rank)
        if not options.observe:
            self._start()
            _sharing.watch(torch, self._adapter)
            # cudnn.benchmark empties the cache after each new shape, lest its trial workspaces
            # fragment it. Ours they cannot, and a trim and a refill cost thousands of driver calls.
            torch._C._cudnn_set_conv_benchmark_empty_cache(False)

    def _open_recording(self, path: str, rank: _destination.Rank | None) -> None:
        command = shlex.join(getattr(sys, "orig_argv", sys.argv))
        notice = ctypes.cast(self._adapter.uf_torch_notice, ctypes.c_void_p)
        limit = self._options.record_limit or 0
        ranks = _destination.count_ranks(rank, self._device_count)
        try:
            self.file, self._recorder = _destination.claim(
                path, rank, lambda file: _library.Recorder(file, command, notice, limit, ranks)
            )
            for key, value in _destination.notes(rank).items():
                self._recorder.note(key, value)
        except Error as error:
            say(f"warning: nothing is recorded: {error}")

    def _start(self) -> None:
        wanted = self._options
        options = _library.HeapOptions(
            struct_size=ctypes.sizeof(_library.HeapOptions),
            policy=_library.POLICY_OBSERVE if wanted.observe else _library.POLICY_STITCH,
            stacks=True,
            capacity=AUTO if wanted.memory is None else wanted.memory,
            headroom=AUTO if wanted.headroom is None else wanted.headroom,
            page_size=AUTO,
            max_split_size=AUTO,
            recorder=self._recorder.handle if self._recorder else None,
            spill=wanted.spill or 0,
        )
        refusal = self._adapter.uf_torch_start(options)
        if refusal is None:
            self._watch_modules()
            return
        if self._recorder and self.file:
            with contextlib.suppress(Error, OSError):
                self._recorder.finish()
                os.unlink(self.file)
        raise Error(refusal.decode(errors="replace"))

    def _watch_modules(self) -> None:
        try:
            ModuleNames(self._torch, self._adapter)
        except (Error, AttributeError) as error:
            say(f"warning: blocks will have no modules: {error}")

    def attach(self) -> None:
        if self._options.observe:
            self._start()

    def _heaps(self, only: int | None = None) -> dict[int, int]:
        devices = range(self._device_count) if only is None else [only]
        heaps = {device: self._unlocked.uf_torch_heap(device) for device in devices}
        return {device: heap for device, heap in heaps.items() if heap}

    def step(self, by_hand: bool) -> None:
        self._unlocked.uf_torch_step()

    def live(self, device: int) -> int:
        return sum(_library.stats(heap).live for heap in self._heaps(device).values())

    def fills(self) -> list[tuple[int, int, int, int]]:
        """Each GPU with its live bytes, their peak and its capacity."""
        stats = {device: _library.stats(heap) for device, heap in self._heaps().items()}
        return [(device, it.live, it.peak_live, it.capacity) for device, it in stats.items()]

    def allocations(self, device: int) -> int:
        return sum(_library.stats(heap).allocations for heap in self._heaps(device).values())

    def describe_oom(self, device: int, description: str) -> None:
        for heap in self._heaps(device).values():
            _library.describe_oom(heap, description)

    def report(self, device: int | None, now: bool, color: bool) -> str:
        flags = _library.REPORT_NOW * now | _library.REPORT_COLOR * color
        heaps = self._heaps(device).values()
        if not heaps:
            raise Error("nothing has been allocated on a GPU yet, so there is nothing to show")
        return "\n".join(_library.report(heap, flags) for heap in heaps)

    def readable_file(self) -> str:
        if not self._recorder or not self.file:
            raise Error("a timeline needs a recording, and this run makes none")
        with contextlib.suppress(Error):  # one that stopped early said so, and can be read
            self._recorder.flush()
        return self.file

    def usage(self) -> list[Usage]:
        usages = []
        for device, heap in self._heaps().items():
            # The report's peak is the run's, whereas the program may have reset that of the stats.
            facts = json.loads(_library.report(heap, _library.REPORT_JSON | _library.REPORT_NOW))
            leaks = [Leak(*map(leak.get, Leak._fields)) for leak in facts["leaks"]]
            spilled = _library.stats(heap).spills > 0
            peak, steps_left = facts["peak_live"], facts["steps_until_full"]
            usages.append(Usage(device, peak, spilled, leaks, steps_left))
        return usages

    def close(self, outcome: str | None) -> None:
        self._adapter.uf_torch_stop()
        recorder, self._recorder = self._recorder, None
        if recorder:
            with contextlib.suppress(Error):  # finishing gives the same reason
                if outcome:
                    recorder.note("outcome", outcome)
            recorder.finish()
