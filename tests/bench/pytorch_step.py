"""What naming modules and watching for leaks add to a step of LoRA on Llama-3-8B's shape.

Each set-up is a process over the stand-in driver, whose kernels take no time, and times are of
CPU, in all of its threads. They run each step at the same time on one core, so that whatever else
the machine is doing slows them alike.
"""

import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from pytorch_adapter import start

import pytorch

STEPS = 20
SHORT_RUN = 10

WORKER = r"""
import json, sqlite3, sys, time
import peft, torch, transformers as hf

def build(is_bare):
    global model, optimizer, ids
    if is_bare:
        from unfrag import _native, _session, _steps
        for owner, name in (
            (_native, "ModuleNames"),
            (_session.Session, "_warn_of_leak"),
            (_steps.Steps, "_count_turn"),
        ):
            assert hasattr(owner, name)
            setattr(owner, name, lambda *_: None)
    config = hf.LlamaConfig(vocab_size=128256, intermediate_size=14336, num_key_value_heads=8)
    with torch.device("cuda"):
        model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW([it for it in model.parameters() if it.requires_grad])
    ids = torch.zeros(1, 2048, dtype=torch.long, device="cuda")
    return 0

def recording():
    unfrag = sys.modules.get("unfrag")
    return unfrag and unfrag._hook.active_session()._engine.readable_file()

def step():
    begin = time.process_time()
    for _ in range(4):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    recording()
    return time.process_time() - begin

def size():
    sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return sqlite3.connect(recording()).execute(sql).fetchone()[0]

for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(globals()[name](*arguments), flush=True)
"""

BARE, WHOLE = "unfrag run, with neither", "unfrag run"
SETUPS = {"PyTorch": None, BARE: ["--record=run.db"], WHOLE: ["--record=run.db"]}


def main():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(len(SETUPS)))
        workers = {
            name: start(stack, pytorch.DEFAULT, flags, WORKER, "40G")
            for name, flags in SETUPS.items()
        }
        for name, ask in workers.items():
            ask("build", name == BARE)
        times, sizes = {name: [] for name in workers}, {}
        for step in range(1, STEPS + 1):
            answers = {name: pool.submit(ask, "step") for name, ask in workers.items()}
            for name, answer in answers.items():
                times[name].append(answer.result())
            if step in (1, SHORT_RUN, STEPS):
                sizes[step] = [workers[name]("size") for name in (BARE, WHOLE)]

    print(f"A step of 4 batches: the median of {STEPS}, and their ratios to the second row")
    print(f"{'':26}{'ms':>8}{'median':>8}{'quartiles':>16}{'all steps':>12}")
    for name, spent in times.items():
        ratios = [own / bare for own, bare in zip(spent, times[BARE], strict=True)]
        low, middle, high = statistics.quantiles(ratios)
        ms, total = statistics.median(spent) * 1000, sum(spent) / sum(times[BARE])
        print(f"{name:26}{ms:8.0f}{middle:8.3f}{low:8.3f}{high:8.3f}{total:12.3f}")
    print("\nThe recording, in MB with neither and with both")
    for step, (bare, whole) in sizes.items():
        print(f"after step {step:<3}{bare / 1e6:10.2f}{whole / 1e6:10.2f} {whole / bare:6.3f}")


if __name__ == "__main__":
    main()
