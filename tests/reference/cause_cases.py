"""The jobs of test_causes.py, with their true causes."""

from pathlib import Path

from cause_jobs import JOBS, Job

SHARED = Path(__file__).resolve().parents[3] / "shared/causes"


def own(name, *expected, **settings):
    """A script of that name, or else a function of plain.py or libraries.py."""
    if (script := JOBS / f"scripts/{name}.py").exists():
        return name, Job(script, (), *expected, **settings)
    is_plain = f"def {name}(" in (JOBS / "plain.py").read_text()
    script = JOBS / ("plain.py" if is_plain else "libraries.py")
    return name, Job(script, (name,), *expected, **settings)


def shared(command, mebibytes, *expected, **settings):
    name, *arguments = command.split()
    script = SHARED / f"{name}.py"
    return name, Job(script, tuple(arguments), *expected, mebibytes=mebibytes, **settings)


def before(text, indent=""):
    return text, f"# paste\n{indent}{text}"


BITS = {"needs": ("bitsandbytes",)}
LIGHTNING = {"needs": ("lightning",)}
TRL = {"needs": ("trl", "datasets")}
JOINED = ("[features, batch]", "[featuresCODE, batchCODE]")
CHUNKED = (
    "functional.cross_entropy(net(ids).flatten(0, 1), ids.flatten())",
    "chunked_loss(net.head, net.body(net.embed(ids)), ids)",
)
NAMED_TRAINER = (
    "Trainer(model=",
    "trainer = Trainer(model=",
    ").train()",
    ")\n# paste\ntrainer.train()",
)

OWN = dict(
    [
        own("summed_validation_loss", "no_backward", "total"),
        own("inference_with_autograd", "no_backward"),
        own("validation_before_the_update", "no_backward", "scores"),
        own("one_function_for_both", "no_backward"),
        own("phases_in_one_loop", "no_backward", "running"),
        own("embeddings_with_graphs", "no_backward", "vectors"),
        own("validation_of_a_language_model", "no_backward", "losses"),
        own("check_in_a_comprehension", "no_backward"),
        own("teacher_with_autograd", "no_backward"),
        own("decoding_by_hand", "no_backward", ...),
        own("predictions_in_a_list", "kept_outputs", "predictor.results['scores']"),
        own("features_joined", "kept_outputs", "features", edit=JOINED),
        own("graphs_of_a_metric", "kept_outputs", "history"),
        own("records_of_each_batch", "kept_outputs", "records"),
        own("rows_of_each_batch", "kept_outputs", "guesses"),
        own("two_lists", "kept_outputs", "inputs"),
        own("outputs_by_name", "kept_outputs", "by_file"),
        own("outputs_in_a_comprehension", "kept_outputs", edit=("4096))", "4096))CODE")),
        own("hook_that_keeps", "kept_outputs", "Probe.seen"),
        own("running_total", "kept_outputs", "total"),
        own("state_of_a_recurrent_net", "kept_outputs", "state"),
        own("after_many_caught_ooms", "kept_outputs", "kept"),
        own("trainer_gathers_logits", "kept_outputs", ...),
        own("lightning_keeps_outputs", "kept_outputs", "self.outputs", **LIGHTNING),
        own("resumed_from_a_checkpoint", "unused_copy", "run.state"),
        own("resumed_with_its_optimizer", "unused_copy", "saved"),
        own("safetensors_on_the_card", "unused_copy", "weights"),
        own("replaced_optimizer", "unused_copy", "warm_up"),
        own("first_model_in_a_variable", "unused_copy", "baseline"),
        own("models_of_each_fold", "unused_copy", "finished[-1]['net']"),
        own("sweep_in_a_comprehension", "unused_copy"),
        own("copy_before_halving", "unused_copy", "original"),
        own("parents_and_children", "reference_cycle", "Node"),
        own("closure_that_calls_itself", "reference_cycle", ...),
        own("saved_exception", "traceback", "failure"),
        own("errors_in_a_list", "traceback", "errors[-1]"),
        own("retry_by_halves", "traceback", "sys.exc_info()"),
        own("one_long_sample", "outlier_batch"),
        own("padded_by_a_loader", "outlier_batch"),
        own("one_large_picture", "outlier_batch"),
        own("long_query_in_inference", "outlier_batch"),
        own("long_sample_in_the_first_step", "outlier_batch"),
        own("trainer_meets_a_long_text", "outlier_batch"),
        own("trl_meets_a_long_text", "outlier_batch", **TRL),
        own("wide_vocabulary", "logits", edit=CHUNKED),
        own("causal_loss", "logits"),
        own("perplexity_of_a_long_text", "logits"),
        own("trainer_with_large_logits", "logits"),
        own("trainer_with_one_long_row", "logits"),
        own("lora_with_one_long_row", "logits"),
        own("own_kv_cache", "kv_cache", "past", edit=("cuda(), 1024", "cuda(), CODE")),
        own("cache_in_each_layer", "kv_cache", ..., edit=("tokens(1024", "tokens(CODE")),
        own("many_prompts", "kv_cache", ...),
        own("long_prompts", "kv_cache", ...),
        own("many_samples_of_a_prompt", "kv_cache", ...),
        own("rmsprop_temporaries", "optimizer_temporaries"),
        own("adam_in_groups", "optimizer_temporaries"),
        own("deep_first_pass", "activations"),
        own("batch_of_one", "activations"),
        own("loader_with_a_large_batch", "activations"),
        own("full_in_the_backward_pass", "activations"),
        own("attention_by_hand", "activations"),
        own("encoder_of_pytorch", "activations"),
        own("trainer_without_checkpointing", "activations"),
        own("trl_with_a_large_batch", "activations", **TRL),
        own("lightning_with_one_row", "activations", **LIGHTNING),
        own("too_large_to_move", "model_state"),
        own("loaded_in_32_bits", "model_state", mebibytes=1340),
        own("adam_is_too_much", "model_state", **BITS),
        own("trainer_with_too_much_adam", "model_state", **BITS),
    ]
)

# What looks like a mistake, and is none.
INNOCENT = dict(
    map(
        own,
        (
            "teacher_and_average",
            "teacher_trained_first",
            "decoder_comes_later",
            "trained_in_eval_mode",
            "attack_in_eval_mode",
            "data_set_on_the_card",
            "critic_takes_turns",
        ),
    )
)

OTHERS = dict(
    [
        shared("adamw_foreach", 4800, "optimizer_temporaries"),
        shared("checkpoint_kept 2", 2700, "unused_copy", "ckpt"),
        shared("diffusion 32", 4096, "activations", needs=("diffusers",)),
        shared("eval_no_grad 2", 8192, "no_backward", "losses"),
        shared("generate_kv 64", 3500, "kv_cache", ...),
        shared("lightning_cnn 128 32", 2048, "activations", needs=("lightning", "torchvision")),
        shared("logits_upcast", 6144, "logits", None, before("opt = ")),
        shared(
            "notebook 512",
            3600,
            "unused_copy",
            "Out[4]",
            ('"del model\\n', '"del model\\n" """CODE\n""" "'),
            needs=("IPython",),
        ),
        shared("outlier_batch 4", 6144, "outlier_batch"),
        shared("reference_cycle", 4096, "reference_cycle", "Batch", before('if "--fix', "    ")),
        shared("second_model 4096", 3600, "unused_copy", "opt", before("model2 = ")),
        shared(
            "traceback_holds", 4096, "traceback", "sys.exc_info()", before("torch.cuda.emp", "    ")
        ),
        shared("trainer_eval_logits 2", 8192, "kept_outputs", ..., before("trainer.accelerator")),
        shared("trainer_lora --no-ckpt --batch 2 --layers 28", 12288, "activations"),
        shared("trainer_outlier", 8192, "outlier_batch", None, NAMED_TRAINER),
    ]
)
