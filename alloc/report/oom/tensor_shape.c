#include "alloc/report/oom/tensor_shape.h"

#include "alloc/report/memory/frame_traits.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* GPT-2 and its padded forms, BERT, RoBERTa and BART, OPT, NeoX, Llama 1 to 3, T5, Qwen, Phi-3,
 * Mistral, Gemma, XLM-R, BLOOM and SmolLM. The rounder a number, the more sizes it divides by
 * chance, so round ones come last. */
static const uint32_t vocabularies[] = {
    50257,  50265, 30522,  250002, 50272,  32128, 32064,  50432,
    151936, 50304, 128256, 152064, 262208, 32000, 250880, 256000,
};

enum { HEAD_WIDTH = 64, MIN_WIDTH = 128, MAX_WIDTH = 16384, PYTORCH_ROUNDING = 512 };

typedef struct {
    uint64_t vocabulary, width, element; /* all 0 if no block looks like a table of tokens */
} embedding;

static bool may_be_parameter(const uf_device_walk *walk, const uf_live_block *block)
{
    uf_role role = uf_role_of(walk->origins, block);
    return role == UF_ROLE_PARAMETERS || role == UF_ROLE_OTHER;
}

static const uf_live_block *oldest_parameter(const uf_device_walk *walk, uint64_t unit,
                                             uint64_t least, uint64_t most)
{
    const uf_live_block *oldest = NULL;
    for (size_t i = 0; i < walk->state.blocks.count; i++) {
        const uf_live_block *block = &walk->state.blocks.items[i];
        if (block->size >= least && block->size <= most && block->size % unit == 0 &&
            may_be_parameter(walk, block) && (!oldest || block->born < oldest->born))
            oldest = block;
    }
    return oldest;
}

static embedding find_embedding(const uf_device_walk *walk)
{
    for (size_t i = 0; i < UF_COUNT(vocabularies); i++) {
        uint64_t words = vocabularies[i];
        const uf_live_block *table = oldest_parameter(walk, words * 2 * HEAD_WIDTH,
                                                      words * 2 * MIN_WIDTH, words * 4 * MAX_WIDTH);
        if (!table)
            continue;
        /* A bias or a norm's weight is one row long, and a square matrix gives the element. */
        uint64_t row = table->size / words;
        for (uint64_t element = 4; element >= 2 && oldest_parameter(walk, 1, row, row);
             element /= 2)
            if (oldest_parameter(walk, 1, row * row / element, row * row / element) ||
                oldest_parameter(walk, 1, 3 * row * row / element, 3 * row * row / element))
                return (embedding){words, row / element, element};
    }
    return (embedding){0};
}

static const char *type_of(uint64_t element)
{
    return element == 4 ? "fp32" : "16-bit";
}

/* How many of `unit` make the request, which PyTorch may have rounded up; 0 if no number does. */
static uint64_t count_of(uint64_t request, uint64_t unit)
{
    bool rounded = request % PYTORCH_ROUNDING == 0 && unit > 64 * (uint64_t)PYTORCH_ROUNDING;
    return request % unit < (rounded ? PYTORCH_ROUNDING : 1) ? request / unit : 0;
}

/* Logits are made from hidden states, a row for each token, so a block that large must be live. */
static bool has_states_for(const uf_device_walk *walk, uint64_t tokens, uint64_t width)
{
    for (size_t i = 0; i < walk->state.blocks.count; i++)
        if (walk->state.blocks.items[i].size / (2 * width) >= tokens)
            return true;
    return false;
}

static bool guess_from_model(const uf_device_walk *walk, const uf_live_block *request, char *text,
                             size_t size)
{
    embedding table = find_embedding(walk);
    if (table.vocabulary == 0)
        return false;
    uint64_t row = table.width * table.element;
    uf_role role = uf_role_of(walk->origins, request);
    bool like_parameter = role != UF_ROLE_ACTIVATIONS && role != UF_ROLE_WORKSPACE &&
                          role != UF_ROLE_KV_CACHE && request->size % row == 0 &&
                          oldest_parameter(walk, 1, request->size, request->size);
    uint64_t halves = count_of(request->size, 2 * table.vocabulary);
    if (!has_states_for(walk, halves / 2, table.width))
        halves = 0;
    if (like_parameter)
        snprintf(text, size, "%s [%" PRIu64 ", %" PRIu64 "], like %s", type_of(table.element),
                 request->size / row, table.width,
                 request->size / row == table.vocabulary ? "the token embedding" : "a weight");
    else if (halves % 2 == 1 || (halves && table.element == 2))
        snprintf(text, size, "logits, 16-bit [%" PRIu64 ", %" PRIu64 "]%s", halves,
                 table.vocabulary, halves % 2 ? "" : " or fp32 for half the tokens");
    else if (halves)
        snprintf(text, size, "logits, fp32 [%" PRIu64 ", %" PRIu64 "]", halves / 2,
                 table.vocabulary);
    return like_parameter || halves;
}

/* Scores are [batch x heads, T, T]. Only a T with a large odd factor shows that for sure. */
static void guess_attention(uint64_t request, char *text, size_t size)
{
    for (uint64_t length = 16384; length >= 31; length--) {
        uint64_t odd = length / (length & -length);
        if (odd < 31 || request % (4 * length * length) != 0)
            continue;
        /* The factors of two could belong to the length or to the batch: 4 heads is the fewest. */
        uint64_t matrices = request / (4 * length * length);
        if (matrices < 4)
            continue;
        snprintf(text, size,
                 "attention scores, such as fp32 [%" PRIu64 ", %" PRIu64 ", %" PRIu64 "]", matrices,
                 length, length);
        return;
    }
}

void uf_shape_guess(const uf_device_walk *walk, const uf_live_block *request, char *text,
                    size_t size)
{
    *text = '\0';
    if (request->size && !guess_from_model(walk, request, text, size) &&
        (walk->origins->stacks.items[request->origin.stack].traits & UF_FRAME_ATTENTION))
        guess_attention(request->size, text, size);
}

void uf_shape_of_logits(const uf_program *program, uint64_t request, char *shape, size_t size)
{
    if (program->vocabulary && strncmp(shape, "logits", strlen("logits")) == 0)
        *shape = '\0';
    /* A causal loss may drop each row's last token. */
    for (uint64_t dropped = 0; dropped < 2 && dropped < program->length; dropped++) {
        uint64_t tokens = uf_times(program->rows, (double)(program->length - dropped));
        uint64_t values = uf_times(tokens, (double)program->vocabulary);
        if (values && (request == uf_times(values, 2) || request == uf_times(values, 4)))
            snprintf(shape, size, "logits, %s [%" PRIu64 ", %" PRIu64 "]",
                     request / values == 2 ? "16-bit" : "fp32", tokens, program->vocabulary);
    }
}
