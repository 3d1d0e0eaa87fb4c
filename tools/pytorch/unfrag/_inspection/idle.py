"""Finds the models that the program has finished with.

A teacher, an average of the weights and a reference model look just like an old model, so the
evidence is the code: no variable that leads to an old model is read by any loop that is running,
by any function, or by any library's call.
"""

from __future__ import annotations

import gc
import types
from typing import Any

from .. import _notebook
from .bytecode import globals_in
from .models import count_changes, roots_among, weights_of
from .references import References, is_a
from .stack import Call, Root, users_globals

# Making a weight and loading it change it no more often than this.
CHANGES_BEFORE_TRAINING = 2


def _read_by_functions(namespace: dict[str, Any]) -> set[str]:
    functions = [it for it in gc.get_referrers(namespace) if type(it) is types.FunctionType]
    return {n for it in functions if it.__globals__ is namespace for n in globals_in(it.__code__)}


def _roots_by_use(calls: list[Call]) -> tuple[list[Root], list[Root]]:
    """Those that are in use, and those that only code after the running loops will read."""
    now: list[Root] = []
    later: list[Root] = []
    for call in calls:
        if not call.is_users:
            now += call.roots()
            continue
        ahead, code = call.ahead(), call.frame.f_code
        soon = {*ahead.read_in_loops(), *code.co_cellvars, *code.co_freevars}
        if not call.is_function:
            soon |= _read_by_functions(call.frame.f_globals)
        # Nobody knows what a notebook's next cell reads.
        is_cell = not call.is_function and _notebook.shell() is not None
        read_later = ahead.read_later()
        for variable, value in call.roots(ahead.being_replaced()):
            if variable.name.partition(".")[0] in soon:
                now.append((variable, value))
            elif is_cell or variable.name in read_later:
                later.append((variable, value))
    running = {id(call.frame.f_globals) for call in calls if not call.is_function}
    now += [it for key, roots in users_globals().items() if key not in running for it in roots]
    return now, later


def _was_trained(model: Any) -> bool:
    return any(
        it.grad is not None or count_changes(it) > CHANGES_BEFORE_TRAINING
        for it in weights_of(model)
        if it.is_leaf and it.requires_grad
    )


def idle_models(torch: Any, modules: list[Any], calls: list[Call], deadline: float) -> list[Any]:
    """Of those that will be read later, only one that has been trained, and whose like is at work.
    The last model of a pipeline is not old."""
    models = [it for it in roots_among(modules) if any(one.is_cuda for one in weights_of(it))]
    is_building = any(call.function == "__init__" for call in calls)
    if len(models) + is_building < 2:
        return []
    references = References(deadline, torch.optim.Optimizer)
    references.pass_over(call.frame.f_globals for call in calls)
    now, later = _roots_by_use(calls)
    in_use = references.follow(now)
    # These use weights out of Python's sight.
    if any(is_a(it, (torch.jit.ScriptModule, torch.cuda.CUDAGraph)) for it in in_use):
        return []
    at_work = {type(it) for it in in_use if is_a(it, torch.nn.Module)}
    unused = [it for it in models if not any(one in references for one in weights_of(it))]
    references.follow(later)
    if not references.is_whole:
        return []
    return [
        model
        for model in unused
        if not any(weight in references for weight in weights_of(model))
        or (type(model) in at_work and _was_trained(model))
    ]
