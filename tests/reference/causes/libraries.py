"""Jobs under transformers that run out of memory on a card of 1 GiB. The usage is plain.py's."""

import sys
import tempfile

import torch
from parts import QUIET, llama, never_finish, samples, tokenizer, tokens
from transformers import (
    DataCollatorForLanguageModeling,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainingArguments,
)


def trainer_without_checkpointing():
    settings = TrainingArguments("out", max_steps=2, per_device_train_batch_size=1, **QUIET)
    Trainer(llama(12, 1000), settings, train_dataset=samples(8, 4096)).train()


def trainer_with_large_logits():
    settings = TrainingArguments("out", max_steps=2, per_device_train_batch_size=8, **QUIET)
    Trainer(llama(2, 32_000), settings, train_dataset=samples(32, 512)).train()


def trainer_with_one_long_row():
    policy = llama(2, 40_000)
    # paste
    settings = TrainingArguments("out", max_steps=2, per_device_train_batch_size=1, **QUIET)
    Trainer(policy, settings, train_dataset=samples(4, 2560)).train()


def lora_with_one_long_row():
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
    policy = get_peft_model(llama(2, 64_000), config)
    # paste
    steps = {"max_steps": 2, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}
    settings = TrainingArguments("out", bf16=True, gradient_checkpointing=True, **steps, **QUIET)
    Trainer(policy, settings, train_dataset=samples(4, 2048)).train()


def trainer_gathers_logits():
    settings = TrainingArguments("out", per_device_eval_batch_size=1, **QUIET)
    judge = Trainer(llama(1, 32_000), settings, compute_metrics=lambda _: {})
    # The stand-in reads sizes back as 0.
    judge.accelerator.pad_across_processes = lambda tensor, **_: tensor
    # paste
    judge.predict(samples(40, 512))


def trainer_meets_a_long_text():
    words = tokenizer()
    texts = ["a " * (9000 if index == 9 else 200 + index) for index in range(12)]
    order = {"train_sampling_strategy": "sequential", "per_device_train_batch_size": 2}
    settings = TrainingArguments("out", max_steps=6, **order, **QUIET)
    collate = DataCollatorForLanguageModeling(words, mlm=False)
    trainer = Trainer(llama(4, 1000), settings, collate, [words(text) for text in texts])
    # paste
    trainer.train()


def trainer_with_too_much_adam():
    settings = TrainingArguments("out", max_steps=2, per_device_train_batch_size=1, **QUIET)
    Trainer(llama(16, 1000).float(), settings, train_dataset=samples(4, 16)).train()


def loaded_in_32_bits():
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 8}
    with torch.device("meta"):
        net = LlamaForCausalLM(LlamaConfig(num_hidden_layers=22, vocab_size=1000, **sizes))
    with tempfile.TemporaryDirectory() as folder:
        net.bfloat16().to_empty(device="cpu").save_pretrained(folder)
        del net
        LlamaForCausalLM.from_pretrained(folder, device_map="cuda", dtype=torch.float32)


def causal_loss():
    language_model = llama(2, 64_000)
    optimizer = torch.optim.SGD(language_model.parameters())
    # paste
    text = tokens(1, 2048)
    language_model(text, labels=text).loss.backward()
    optimizer.step()


def perplexity_of_a_long_text():
    scorer = llama(2, 64_000).eval()
    # paste
    with torch.no_grad():
        text = tokens(1, 4096)
        scorer(input_ids=text, labels=text).loss.exp()


def many_prompts():
    never_finish()
    writer = llama(8, 1000).eval()
    prompts = {"input_ids": tokens(1024, 4), "attention_mask": tokens(1024, 4)}
    # paste
    writer.generate(**prompts, max_new_tokens=80, pad_token_id=0)


def long_prompts():
    never_finish()
    writer, prompts = llama(24, 1000).eval(), tokens(32, 600)
    writer.generate(prompts, max_new_tokens=8, pad_token_id=0)


def many_samples_of_a_prompt():
    never_finish()
    writer = llama(8, 1000).eval()
    prompts = tokens(16, 4)
    # paste
    writer.generate(prompts, do_sample=True, num_return_sequences=64, max_new_tokens=80)


def validation_of_a_language_model():
    net, text = llama(2, 1000), tokens(2, 512)
    optimizer = torch.optim.SGD(net.parameters())
    for _ in range(3):
        net(text, labels=text).loss.backward()
        optimizer.step()
    losses = []
    for _ in range(30):
        losses.append(net(text, labels=text).loss)


def decoding_by_hand():
    writer, past, token = llama(8, 1000).eval(), None, tokens(16, 1)
    for _ in range(400):
        out = writer(token, past_key_values=past, use_cache=True)
        past, token = out.past_key_values, out.logits[:, -1:].argmax(-1)


globals()[sys.argv[1]]()
