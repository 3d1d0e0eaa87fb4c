"""What the program was doing, and with which settings: the facts that choose a fix.

alloc/report/oom/inspection.c reads the names that are given to them here.
"""

from __future__ import annotations

import collections
import gc
import inspect
import math
import sys
import time
from typing import Any

from .holdings import WRAPPED, Census, parameters_of, shape_text
from .models import children_of, count_weights, leaves_of, roots_among, tree_of, weights_of
from .references import References, Variable, attributes, is_a
from .stack import Call, Moment, roots_in

GENERATION = "transformers.generation"
FEWEST_LAYERS = 4
MOST_NODES = 100
# A narrower output is no vocabulary, and its logits are never what fills a GPU.
SMALLEST_VOCABULARY = 8000
# How many tensors of state each of PyTorch's optimizers makes for a parameter.
STATE_COPIES = {"Adam": 2, "AdamW": 2, "NAdam": 2, "RAdam": 2, "Adamax": 2, "Adadelta": 2}
STATE_COPIES |= {"RMSprop": 1, "Adagrad": 1, "SGD": 0}
FIRST_WITH_BFLOAT16 = 8
# What the caller's variables lead to is searched nearest first, so the batch's name comes early.
SCOPE_SECONDS = 0.1
# A forward() with any of these in a name does more to its loss than a chunked one would.
LOSS_EXTRAS = ("softcap", "scal", "aux_loss", "multiplier")


def _library_class(module: str, name: str) -> Any:
    """() where the program has not imported it, so that nothing is an instance."""
    return attributes(sys.modules.get(module)).get(name, ())


class Activity:
    def __init__(self, torch: Any, moment: Moment, census: Census, deadline: float) -> None:
        calls, self._modes = moment.calls, moment.modes
        self.facts: dict[str, bool] = {}
        self.values: dict[str, int | str | list[str]] = {}
        self._torch, self._calls, self._census, self._deadline = torch, calls, census, deadline
        self._running = [
            call
            for call in calls
            if call.function in ("_call_impl", "forward") and is_a(call.owner, torch.nn.Module)
        ]
        depth = calls.index(self._running[0]) if self._running else len(calls)
        self._outside = calls[:depth]
        self.inside_model = {
            id(call.frame) for at, call in enumerate(calls) if at >= depth or call.is_in("torch")
        }
        self._caller = next((call for call in self._outside[::-1] if call.is_users), None)
        self._model = self._find_model()
        self._tree = tree_of(self._model) if self._model is not None else {}
        self._graph = [] if self._running else self._find_graph()
        self._batch = self._find_batch()
        self.cache = self._find_cache()

    def _is_under(self, package: str, *functions: str) -> bool:
        return any(
            call.is_in(package) and (not functions or call.function in functions)
            for call in self._calls
        )

    def _find_model(self) -> Any:
        """The largest module that is running or holds one that is, or else the largest of all."""
        models = roots_among(self._census.modules)
        if self._running:
            first = self._running[0].owner
            models = [model for model in models if id(first) in tree_of(model)] or [first]
        elif trained := {id(it) for one in self._census.optimizers for it in parameters_of(one)}:
            models = [it for it in models if not trained.isdisjoint(map(id, weights_of(it)))]
        return max(models, key=count_weights, default=None)

    def _arguments(self, call: Call) -> list[Any]:
        if call.function == "forward":
            return list(call.variables.values())
        return [*call.variables.get("args", ()), *call.variables.get("kwargs", {}).values()]

    def _find_graph(self) -> list[Any]:
        """The last nodes of the pass that has just returned."""
        given = [it for call in self._calls[-4:] for it in call.variables.values()]
        nodes = [it.grad_fn for it in self._census.tensors_in(given) if it.grad_fn]
        for node in nodes:
            if len(nodes) < MOST_NODES:
                nodes += [it for it, _ in node.next_functions if it and it not in nodes]
        return nodes

    def _graphs_rows(self) -> set[int]:
        made = [it for node in self._graph if node.next_functions for it in node._input_metadata]
        return {it.shape[0] for it in made if not it.is_nested_tensor and it.shape}

    def _find_batch(self) -> Any:
        """The model's first input. Once the model has returned, it is token ids, or the largest
        input that has as many rows as the graph's tensors."""
        if self._running:
            given = self._arguments(self._running[0])
        else:
            calls = [it for it in self._calls if not it.is_in("torch")][-2:]
            given = [value for call in calls[::-1] for value in call.variables.values()]
        tables = [attributes(it).get("data", it) for it in given]
        given += [it for table in tables if type(table) is dict for it in table.values()]
        tensors = [it for it in self._census.tensors_in(given) if self._census.block(it)]
        tensors = [it for it in tensors if it.dim()]
        if self._running:
            return next(iter(tensors), None)
        rows = self._graphs_rows()
        inputs = [it for it in tensors if len(it) in rows and not it.requires_grad]
        largest = max(inputs, key=lambda it: it.numel(), default=None)
        return next(filter(self._is_tokens, tensors), largest)

    def _is_tokens(self, tensor: Any) -> bool:
        return tensor.dim() == 2 and tensor.dtype in (self._torch.int64, self._torch.int32)

    def _find_cache(self) -> list[Any]:
        """Keys and values of earlier tokens: transformers' own, or like tensors that a model is
        given, or has, beside a single new token."""
        if not self._running or self._batch is None:
            return []
        given = [self._running[0].owner, *self._arguments(self._running[0])]
        known = [
            it for it in given if is_a(it, _library_class("transformers.cache_utils", "Cache"))
        ]
        if not known and (self._batch.shape[1:2] != (1,) or self._batch.dim() > 3):
            return []
        self.facts["offloads_cache"] = any(attributes(it).get("offloading") is True for it in known)
        found = References(self._deadline).follow(
            (Variable("", "", 0), it) for it in known or given
        )
        tensors = [
            it
            for it in self._census.tensors_in(found)
            if it.dim() >= 3 and it is not self._batch and (known or len(it) == len(self._batch))
        ]
        if not (2 <= len(tensors) <= 2 * len(self._tree)):
            return []
        if tensors[0].dim() == 4 and not known and tensors[0].shape[1] > tensors[0].shape[2]:
            self.values["cached_tokens"] = tensors[0].shape[1]
        else:
            self.values["cached_tokens"] = tensors[0].shape[-2]
        for call in self._calls:
            settings = attributes(call.variables.get("generation_config"))
            if call.is_in(GENERATION) and type(settings.get("max_length")) is int:
                self.values["final_tokens"] = settings["max_length"]
        return tensors

    def describe(self) -> None:
        self._describe_phase()
        self._describe_batch()
        self._describe_model()
        self._describe_loss()
        self._describe_layers()
        self._describe_optimizer()
        self._describe_graphs()
        self._describe_framework()

    def _describe_phase(self) -> None:
        torch, facts = self._torch, self.facts
        is_backward = self._is_under("torch.autograd", "backward", "grad")
        # Lightning and L-BFGS run the whole step inside the optimizer's.
        own = [call for call in self._calls if not call.is_in("torch") or call.is_in("torch.optim")]
        is_update = bool(own) and (
            is_a(own[-1].owner, torch.optim.Optimizer) or own[-1].is_in("torch.optim")
        )
        if is_backward:
            phase = "backward"
        elif is_update:
            phase = "update"
        elif self.cache or self._is_under(GENERATION):
            phase = "generation"
        elif self._is_under("transformers", "evaluation_loop"):
            phase = "evaluation"
        elif not self._running and self._is_loading():
            phase = "loading"
        elif not self._modes.autograd and not self._is_under("torch.autograd.function"):
            phase = "evaluation" if self._running or self._model is not None else ""
        else:
            phase = "forward" if self._running or self._graph else ""
        self.values["phase"] = phase
        facts["own_decoding"] = phase == "generation" and not self._is_under(GENERATION)
        facts["caller_loops"] = self._caller is not None and self._caller.ahead().is_in_loop
        facts["autograd_on"] = (
            self._modes.autograd
            and phase in ("forward", "", "generation")
            and self._model is not None
            and any(weight.requires_grad for weight in weights_of(self._model))
        )
        facts["from_pretrained"] = self._is_under("transformers", "from_pretrained")
        facts["takes_dtype"] = any(
            it.function == "from_pretrained" and "dtype" in it.variables for it in self._calls
        )
        facts["reading_checkpoint"] = self._is_under("torch.serialization")
        if facts["autograd_on"]:
            ahead = {it: it.ahead().backward() for it in self._outside if not it.is_in("torch")}
            facts["backward_ahead"] = any(has for has, _ in ahead.values())
            nearer = self._outside[self._outside.index(self._caller) :] if self._caller else ahead
            facts["backward_next"] = any(ahead[it][1] for it in nearer if it in ahead)

    def _is_loading(self) -> bool:
        builders = ("__init__", "_apply", "load_state_dict")
        return (
            self._is_under("torch.serialization")
            or self._is_under("transformers", "from_pretrained")
            or any(
                call.function in builders and is_a(call.owner, self._torch.nn.Module)
                for call in self._calls
            )
        )

    def _describe_batch(self) -> None:
        values, batch = self.values, self._batch
        # A loop may hold only a DataLoader's iterator, which has its sampler.
        sampler = self._torch.utils.data.BatchSampler
        samplers = [attributes(it) for it in gc.get_referrers(sampler) if is_a(it, sampler)]
        sizes = {it["batch_size"] for it in samplers if type(it.get("batch_size")) is int}
        if batch is None:
            values["rows"] = max(sizes & self._graphs_rows(), default=0)
            self.facts["has_loader"] = bool(values["rows"])
            return
        values["rows"], values["batch_shape"] = len(batch), shape_text(batch)
        values["batch_values"] = batch.numel()
        if self._is_tokens(batch):
            values["length"] = batch.shape[1]
        # In generation the model is given one token of each beam or sample of each prompt.
        prompts = [it.variables.get("inputs_tensor") for it in self._calls if it.is_in(GENERATION)]
        batch = [*self._census.tensors_in(prompts), batch][0]
        values["batch_size"] = len(batch)
        self.facts["has_loader"] = len(batch) in sizes
        if self._caller:
            self._name_batch(self._caller, batch)

    def _name_batch(self, caller: Call, batch: Any) -> None:
        """As the code that calls the model knows it, alone or in a table of like tensors."""
        scope = References(min(self._deadline, time.monotonic() + SCOPE_SECONDS))
        scope.follow([*caller.roots(), *roots_in(caller.frame.f_globals)])
        self.values["called"] = scope.name(self._running[0].owner) if self._running else ""
        if batch not in scope:  # it was moved to the GPU as it was passed
            given = self._census.tensors_in(caller.variables.values())
            batch = next((it for it in given if it.shape == batch.shape and it.is_cpu), batch)
        if not (name := scope.name(batch)):
            return
        self.values["batch"] = name
        table = scope.holders(batch)[-2]
        if type(table) is dict and name.endswith("']"):
            if all(is_a(it, self._torch.Tensor) and it.dim() for it in table.values()):
                self.values["batch_table"] = name.rpartition("[")[0].removesuffix(".data")
            return
        mates = [
            variable.name
            for variable, it in caller.roots()
            if is_a(it, self._torch.Tensor) and it.shape == batch.shape and it.grad_fn is None
        ]
        self.values["batch_mates"] = list(dict.fromkeys([name, *mates]))

    def _describe_model(self) -> None:
        torch, facts, values = self._torch, self.facts, self.values
        if self._model is None:
            return
        modules = [module for _, module in self._tree.values()]
        values["model"] = self._users_name(self._model)
        paths = [self._tree[id(it.owner)][0] for it in self._running if id(it.owner) in self._tree]
        values["module"] = paths[-1] if paths else ""
        leaves = {id(it): index for index, it in enumerate(leaves_of(self._model))}
        if self._running:
            first = leaves_of(self._running[-1].owner)[:1]
            values["modules"] = len(leaves)
            values["modules_done"] = max((leaves.get(id(it), 0) for it in first), default=0)
        running = self._running[0].owner if self._running else self._model
        facts["eval_mode"] = attributes(running).get("training") is False
        facts["checkpointing"] = self._is_under("torch.utils.checkpoint") or any(
            attributes(it).get("gradient_checkpointing") is True for it in modules
        )
        pretrained = _library_class("transformers.modeling_utils", "PreTrainedModel")
        bases = [type(it) for it in modules if is_a(it, pretrained)]
        facts["transformers"] = bool(bases)
        facts["can_checkpoint"] = bool(bases) and bases[0].supports_gradient_checkpointing
        facts["causal_lm"] = bool(bases) and bases[0].__name__.endswith(("CausalLM", "LMHeadModel"))
        weights = weights_of(self._model)
        values["model_bytes"] = sum({id(it): it.numel() * it.itemsize for it in weights}.values())
        largest = max(weights, key=lambda it: it.numel(), default=None)
        if largest is not None and largest.requires_grad:
            values["largest_trained_bytes"] = largest.numel() * largest.itemsize
        facts["full_precision"] = largest is not None and largest.dtype is torch.float32
        facts["can_autocast"] = (
            bool(self._running or self._graph)
            and not self._modes.autocast
            and not any(node.name() == "ToCopyBackward0" for node in self._graph)
            and torch.cuda.get_device_capability()[0] >= FIRST_WITH_BFLOAT16
        )
        # A head is as wide as the embedding is long.
        heads = {attributes(it).get("out_features") for it in modules}
        sizes = heads & {attributes(it).get("num_embeddings") for it in modules}
        vocabulary = max((it for it in sizes if type(it) is int), default=0)
        if vocabulary >= SMALLEST_VOCABULARY:
            values["vocabulary"] = vocabulary

    def _describe_loss(self) -> None:
        """Whether transformers' usual loss for the next token could be worked out in chunks."""
        pretrained = _library_class("transformers.modeling_utils", "PreTrainedModel")
        base = next((it for _, it in self._tree.values() if is_a(it, pretrained)), None)
        if base is None or not self.facts.get("causal_lm"):
            return
        names = inspect.unwrap(type(base).forward).__code__.co_names
        outer = [it for it in self._outside if it.is_users or it.is_in("trl")]
        if not any(extra in name for extra in LOSS_EXTRAS for name in names) and not any(
            "logits" in it.frame.f_code.co_names for it in outer
        ):
            self.values["language_model"] = self._name_part(base)
        self.facts["given_labels"] = any(
            it.owner is base and it.variables.get("labels") is not None for it in self._running
        )

    def _users_name(self, thing: object) -> str:
        references = self._census.references
        if thing not in references:
            return ""
        frame = references.holders(thing)[0].frame
        in_library = any(id(call.frame) == frame and not call.is_users for call in self._calls)
        return "" if in_library or frame == WRAPPED.frame else references.name(thing)

    def _name_part(self, module: Any) -> str:
        """The shortest way to a part of the model may lead through a method, which has no name."""
        name, model = self._users_name(module), self._users_name(self._model)
        keys = filter(None, self._tree[id(module)][0].split("."))
        path = "".join(f"[{key}]" if key.isdigit() else f".{key}" for key in keys)
        return name or (model and model + path)

    def _describe_layers(self) -> None:
        """The largest list of like layers, and how far the pass is through it."""
        lists = (self._torch.nn.ModuleList, self._torch.nn.Sequential)
        best: tuple[int, Any, int] = (0, None, 0)
        for _, module in self._tree.values():
            if is_a(module, lists) and len(children_of(module)) >= FEWEST_LAYERS:
                sizes = [size for size in map(count_weights, children_of(module).values()) if size]
                size, count = (collections.Counter(sizes).most_common(1) or [(0, 0)])[0]
                if count >= max(FEWEST_LAYERS, len(sizes) - 2) and size * count > best[0]:
                    best = (size * count, module, count)
        _, stack, count = best
        if stack is None:
            self._describe_unlike_layers()
            return
        layers = list(children_of(stack).values())
        self.values["layers"] = count
        # Checkpointing saves nothing where a layer is one operation, whose input is kept anyway.
        if all(map(children_of, layers)):
            self.values["layer_list"] = self._name_part(stack)
        places = {id(layer): index for index, layer in enumerate(layers)}
        call = next((it for it in self._running if id(it.owner) in places), None)
        if call:
            self.facts["in_layer"] = True
            self.values["layers_done"] = math.floor(places[id(call.owner)] * count / len(layers))
            inputs = self._census.tensors_in(self._arguments(call))[:1]
            self.values["layer_input"] = self._census.size_of(inputs)

    def _describe_unlike_layers(self) -> None:
        """The class of a ResNet's or a U-Net's blocks, which differ in size."""
        by_class = collections.defaultdict(list)
        for _, module in self._tree.values():
            if children_of(module) and not type(module).__module__.startswith("torch.nn."):
                by_class[type(module).__name__].append(count_weights(module))
        repeated = [name for name, sizes in by_class.items() if len(sizes) >= FEWEST_LAYERS]
        self.values["layer_class"] = max(repeated, key=lambda it: sum(by_class[it]), default="")

    def _describe_optimizer(self) -> None:
        census, values = self._census, self.values
        for role in ("parameters", "gradients", "optimizer"):
            values[f"{role}_bytes"] = sum(it.size() for it in census.holdings(role))
        self.facts["has_optimizer"] = bool(census.optimizers)
        trained = {
            id(one): [it for it in parameters_of(one) if it.requires_grad]
            for one in census.optimizers
        }
        values["trainable_bytes"] = census.size_of(it for some in trained.values() for it in some)
        if not census.optimizers:
            return
        if self._running:
            # An optimizer may have master copies, and then no model has its weights.
            ids = {id(it) for some in trained.values() for it in some}
            models = roots_among(census.modules)
            pupils = [it for it in models if not ids.isdisjoint(map(id, weights_of(it)))]
            inputs = census.tensors_in(self._arguments(self._running[0]))
            self.facts["only_gives_targets"] = (
                bool(pupils)
                and ids.isdisjoint(map(id, weights_of(self._model)))
                and not any(it.requires_grad for it in inputs)
            )
        stepping = [it.owner for it in self._calls if id(it.owner) in trained]
        optimizer = (stepping or census.optimizers)[-1]
        kind, settings = type(optimizer), attributes(optimizer)["param_groups"][0]
        values["optimizer"] = self._users_name(optimizer)
        # Trainer makes one group with weight decay and one without.
        self.facts["trainers_optimizer"] = (
            self._is_under("transformers.trainer")
            and len(attributes(optimizer)["param_groups"]) == 2
            and not str(values["optimizer"]).isidentifier()
        )
        if not kind.__module__.startswith("torch.optim.") or kind.__name__ not in STATE_COPIES:
            return
        copies = STATE_COPIES[kind.__name__] + bool(
            settings.get("amsgrad") or settings.get("momentum")
        )
        values["optimizer_class"] = kind.__name__
        values["state_bytes"] = copies * census.size_of(trained[id(optimizer)])
        self.facts["adam"] = kind.__name__ in ("Adam", "AdamW")
        self.facts["foreach_given"] = settings.get("foreach") is True
        self.facts["foreach"] = (
            kind.__name__ != "SGD"
            and settings.get("foreach") is not False
            and not settings.get("fused")
        )

    def _describe_graphs(self) -> None:
        """Which variable holds the graphs of earlier passes: a container of them, or their sum."""
        census = self._census
        passes: dict[str, int] = collections.Counter()
        one_of: dict[str, Any] = {}
        newest: dict[str, int] = collections.defaultdict(int)
        for tensor in census.tensors:
            node = tensor.grad_fn  # a copy in host memory holds its graph too
            if node is None or census.references.holders(tensor)[0].frame in self.inside_model:
                continue
            name = census.collection_of(tensor)[0]
            newest[name] = max(newest[name], node._sequence_nr())
            passes[name] += 1
            one_of[name] = tensor
            while (
                node and tensor.numel() == 1 and node.name() == "AddBackward0" and passes[name] < 3
            ):
                node = node.next_functions[0][0]
                passes[name] += node is not None
        piles = [name for name in passes if passes[name] >= 2]
        # A recurrent net's state is one tensor, which each pass makes from the one before.
        carried = self._caller.ahead().carried() if self._caller else set()
        piles = piles or [name for name in passes if name in carried]
        self.facts["graphs_pile_up"] = bool(piles)
        if piles:
            self.values["graph_holder"] = name = max(piles, key=newest.__getitem__)
            is_inside = census.collection_of(one_of[name])[1]
            self.values["graph_form"] = census.form_of(one_of[name]) if is_inside else "tensor"

    def _describe_framework(self) -> None:
        facts, trainer = self.facts, _library_class("transformers.trainer", "Trainer")
        facts["lightning"] = self._is_under("lightning.pytorch") or self._is_under(
            "pytorch_lightning"
        )
        for call in self._calls:
            steps = attributes(call.owner).get("accumulate_grad_batches")
            if facts["lightning"] and type(steps) is int:
                self.values["accumulation"] = steps
        owner = next((call.owner for call in self._calls if is_a(call.owner, trainer)), None)
        if owner is None:
            return
        settings = attributes(attributes(owner).get("args"))
        facts["trainer"] = True
        self.values["trainer"] = self._users_name(owner)
        self.values["config_class"] = type(attributes(owner).get("args")).__name__
        facts["trl"] = any(kind.__module__.startswith("trl.") for kind in type(owner).__mro__)
        facts["trl_cuts"] = facts["trl"] and "max_length" in settings
        facts["trainer_evaluates"] = self._is_under("transformers", "evaluation_loop")
        facts["reduces_logits"] = attributes(owner).get("preprocess_logits_for_metrics") is not None
        facts["offloads_logits"] = settings.get("eval_accumulation_steps") == 1
        facts["fused_loss"] = settings.get("use_liger_kernel") is True
        facts["can_autocast"] = facts.get("can_autocast", False) and not (
            settings.get("bf16") or settings.get("fp16")
        )
        self.values["accumulation"] = settings.get("gradient_accumulation_steps", 1)
        kind = "eval" if self.values["phase"] == "evaluation" else "train"
        if self.values["phase"] != "generation":
            self.values["batch_size"] = settings.get(f"per_device_{kind}_batch_size", 0)
            self.values["rows"] = self.values.get("rows") or self.values["batch_size"]
