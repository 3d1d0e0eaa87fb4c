"""What the jobs are made of."""

import torch
from torch import nn
from torch.nn import functional

WIDTH = 1024
QUIET = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}


def rows(count, width=WIDTH):
    return torch.randn(count, width, device="cuda")


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return x + self.down(functional.gelu(self.up(x)))


class Net(nn.Module):
    """It has 32 MiB of weights a block."""

    def __init__(self, depth, width=WIDTH):
        super().__init__()
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.cuda()

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def fit(net, optimizer, steps=3, count=256):
    for _ in range(steps):
        net(rows(count)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def sgd(net):
    return torch.optim.SGD(net.parameters(), lr=0.1)


class Words(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.embed, self.body = nn.Embedding(vocabulary, 256), Net(4, 256)
        self.head = nn.Linear(256, vocabulary)
        self.cuda()

    def forward(self, ids):
        return self.head(self.body(self.embed(ids)))


def tokens(count, length):
    return torch.zeros(count, length, dtype=torch.long, device="cuda")


def llama(layers, vocabulary, heads=4):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": heads}
    config = LlamaConfig(num_hidden_layers=layers, vocab_size=vocabulary, **sizes)
    with torch.device("cuda"):
        return LlamaForCausalLM(config).bfloat16()


def samples(count, length):
    return [dict.fromkeys(("input_ids", "labels"), torch.ones(length, dtype=torch.long))] * count


def tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"<pad>": 0, "<end>": 1, "a": 2}, "a"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")


def never_finish():
    """The stand-in reads back generate()'s flags as 0, which would end it after one token."""
    from transformers import GenerationMixin, MaxLengthCriteria

    reached, check = [False], MaxLengthCriteria.__call__

    def note(self, ids, *arguments, **named):
        reached[0] = ids.shape[1] >= self.max_length
        return check(self, ids, *arguments, **named)

    def goes_on(*_, **__):
        was_reached, reached[0] = reached[0], False
        return not was_reached

    MaxLengthCriteria.__call__, GenerationMixin._has_unfinished_sequences = note, goes_on
