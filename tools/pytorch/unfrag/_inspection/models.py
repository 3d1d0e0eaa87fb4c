"""A module's parts, read without running any of its code."""

from __future__ import annotations

from typing import Any

from .references import attributes


def children_of(module: Any) -> dict[str, Any]:
    return {k: v for k, v in attributes(module).get("_modules", {}).items() if v is not None}


def tree_of(module: Any) -> dict[int, tuple[str, Any]]:
    """Each module below it, by id(), with its path."""
    found = {id(module): ("", module)}
    queue = [("", module)]
    for path, parent in queue:
        for name, child in children_of(parent).items():
            if id(child) not in found:
                found[id(child)] = (f"{path}.{name}".lstrip("."), child)
                queue.append(found[id(child)])
    return found


def weights_of(module: Any) -> list[Any]:
    tables = (attributes(it).get("_parameters", {}) for _, it in tree_of(module).values())
    return [weight for table in tables for weight in table.values() if weight is not None]


def count_weights(module: Any) -> int:
    return sum(weight.numel() for weight in weights_of(module))


def leaves_of(module: Any) -> list[Any]:
    """In the order in which they were added, which is mostly that in which they run."""
    leaves, seen, waiting = [], set(), [module]
    while waiting:
        if id(one := waiting.pop()) not in seen:
            seen.add(id(one))
            waiting += reversed(children_of(one).values())
            leaves += [] if children_of(one) else [one]
    return leaves


def count_changes(tensor: Any) -> int:
    """How often it has been written in place."""
    return 0 if tensor.is_inference() else int(tensor._version)


def roots_among(modules: list[Any]) -> list[Any]:
    inner = {id(child) for module in modules for child in children_of(module).values()}
    return [module for module in modules if id(module) not in inner]
