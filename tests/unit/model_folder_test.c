#include "trainer/checkpoint/export.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "alloc/base/array.h"
#include "tests/support/sandbox.h"
#include "trainer/checkpoint/safetensors.h"

enum { WIDTH = 20, MOST_VALUES = 260 * WIDTH };

#define MODEL_FILES "config.json merges.txt model.safetensors tokenizer_config.json vocab.json "

static tr_config small(tr_architecture architecture)
{
    tr_config config = tr_config_defaults(architecture);
    config.vocab = 260;
    config.context = 9;
    config.layers = 2;
    config.width = WIDTH;
    config.heads = 2;
    config.mlp_width = 33;
    config.residual_dropout = 0.3F;
    config.local[0] = architecture == TR_GPT_NEO;
    return config;
}

static float value_at(tr_weight_id id, size_t index)
{
    return (float)((size_t)(id.layer * TR_WEIGHT_KINDS + (int)id.kind) * MOST_VALUES + index);
}

static uf_status supply(void *fails, tr_weight_id id, size_t first, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = value_at(id, first + i);
    return fails && id.layer == 1 ? uf_fail(UF_DRIVER, "the device is gone") : UF_OK;
}

static uf_status save(const char *folder, tr_config config, bool fails)
{
    tr_tokenizer *tokenizer;
    assert_works(tr_tokenizer_bytes(&tokenizer));
    uf_status status = tr_export_model(folder, &config, tokenizer, supply, fails ? &fails : NULL);
    tr_tokenizer_close(tokenizer);
    return status;
}

static uf_status try_open(const char *name)
{
    tr_pretrained model = {0};
    uf_status status = tr_pretrained_open(name, TR_NEED_WEIGHTS, NULL, &model);
    tr_pretrained_close(&model);
    return status;
}

static void assert_loads(const char *folder, tr_config config)
{
    tr_pretrained model;
    tr_weight_id id;
    assert_works(tr_pretrained_open(folder, TR_NEED_WEIGHTS, NULL, &model));
    assert_int_equal(tr_config_parameters(&model.config), tr_config_parameters(&config));
    assert_memory_equal(model.config.local, config.local, sizeof config.local);
    assert_true(model.config.residual_dropout == config.residual_dropout);
    assert_true(model.config.scale_attention == config.scale_attention);
    for (size_t i = 0; tr_config_weight_at(&config, i, &id); i++) {
        float weight[MOST_VALUES] = {0};
        assert_works(tr_pretrained_read(&model, id, weight));
        for (size_t k = 0; k < tr_config_weight_shape(&config, id.kind).count; k++)
            assert_true(weight[k] == value_at(id, k));
    }
    tr_pretrained_close(&model);
}

static void built_in_shapes_have_their_published_sizes(void **state)
{
    (void)state;
    const struct {
        const char *name;
        uint64_t parameters;
    } cases[] = {{"distilgpt2", 81912576},    {"openai-community/gpt2", 124439808},
                 {"gpt2-medium", 354823168},  {"gpt2-large", 774030080},
                 {"gpt2-xl", 1557611200},     {"EleutherAI/gpt-neo-125M", 125198592},
                 {"gpt-neo-350m", 355798016}, {"GPT-Neo-1.3B", 1315575808},
                 {"rugpt3-large", 760300032}};
    for (size_t i = 0; i < UF_COUNT(cases); i++) {
        tr_pretrained model;
        assert_works(tr_pretrained_open(cases[i].name, TR_NEED_SHAPE, NULL, &model));
        assert_int_equal(tr_config_parameters(&model.config), cases[i].parameters);
        assert_int_equal(model.config.local[1], model.config.architecture == TR_GPT_NEO);
        tr_pretrained_close(&model);
    }
}

static void both_architectures_come_back(void **state)
{
    (void)state;
    for (tr_architecture which = TR_GPT2; which <= TR_GPT_NEO; which++) {
        assert_works(save("a/b/", small(which), false));
        assert_loads("a/b", small(which));
        assert_string_equal(sandbox_list("a/b"), MODEL_FILES);
    }
    /* GPT-Neo's k_proj[out 2][in 3] is row 3, column C + 2 of ours. */
    tr_safetensors *file;
    float value;
    assert_works(tr_safetensors_open("a/b/model.safetensors", &file));
    assert_works(tr_safetensors_read(
        tr_safetensors_find(file, "transformer.h.1.attn.attention.k_proj.weight"), 2 * WIDTH + 3, 1,
        &value));
    assert_true(value == value_at((tr_weight_id){TR_QKV_WEIGHT, 1}, 3 * 3 * WIDTH + WIDTH + 2));
    tr_safetensors_close(file);
}

static void weights_must_match_their_config(void **state)
{
    (void)state;
    assert_works(save("m", small(TR_GPT2), false));
    const struct {
        int layers, context, vocab;
        const char *words;
    } cases[] = {{1, 9, 260, "more than its 1 layers"},
                 {3, 9, 260, "h.2.ln_1.weight is missing"},
                 {2, 8, 260, "wpe.weight is [9, 20], not [8, 20]"},
                 {2, 9, 256, "it has 257 tokens"}};
    for (size_t i = 0; i < UF_COUNT(cases); i++) {
        tr_config config = small(TR_GPT2);
        config.layers = cases[i].layers;
        config.context = cases[i].context;
        config.vocab = cases[i].vocab;
        assert_works(tr_config_save(&config, 256, "m"));
        assert_refused(try_open("m"), cases[i].words);
    }
}

static void a_config_that_we_would_misread_is_refused(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"{\"model_type\": \"mamba\"}", "model_type \"mamba\""},
        {"{\"n_embd\": 100}", "12 heads cannot share"},
        {"{\"n_embd\": 24, \"n_layer\": 1e9}", "n_layer in config.json must be"},
        {"{\"n_embd\": 24, \"n_head\": \"2\"}", "n_head in config.json must be"},
        {"{\"n_embd\": 24, \"attn_pdrop\": 1}", "attn_pdrop"},
        {"{\"n_embd\": 24, \"activation_function\": \"relu\"}", "\"relu\""},
        {"{\"n_embd\": 24, \"tie_word_embeddings\": false}", "tie_word_embeddings to false"},
        {"{\"model_type\": \"gpt_neo\", \"attention_types\": [[[\"local\"], 2]]}", "types for 2"},
        {"{\"n_embd\": 2", "m/config.json is damaged"},
    };
    for (size_t i = 0; i < UF_COUNT(cases); i++) {
        sandbox_write("m/config.json", cases[i][0]);
        assert_refused(try_open("m"), cases[i][1]);
    }
}

static void missing_weights_are_explained(void **state)
{
    (void)state;
    assert_refused(try_open("gtp2"), "one of tiny, distilgpt2, gpt2");
    assert_refused(try_open("./absent"), "there is no model");
    assert_refused(try_open("."), "it has no config.json");
    assert_works(save("m", small(TR_GPT2), false));
    assert_refused(try_open("m/config.json"), "is a file");
    assert_int_equal(rename("m/model.safetensors", "m/one.safetensors"), 0);
    assert_refused(try_open("m"), "m has no weights");
    sandbox_write("m/pytorch_model.bin", "PK");
    assert_refused(try_open("m"), "save_pretrained");

    const char *index = "m/model.safetensors.index.json";
    sandbox_write(index, "{\"weight_map\": {\"a\": \"one.safetensors\", \"b\": \"two\"}}");
    assert_refused(try_open("m"), "two is missing");
    sandbox_write(index, "{\"weight_map\": {\"a\": \"../one.safetensors\"}}");
    assert_refused(try_open("m"), "names no file of its folder");
    sandbox_write(index, "{\"weight_map\": {\"a\": \"one.safetensors\"}}");
    assert_loads("m", small(TR_GPT2));
    assert_int_equal(truncate("m/one.safetensors", 20000), 0);
    assert_refused(try_open("m"), "m/one.safetensors is truncated");
    sandbox_write("m/one.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    assert_refused(try_open("m"), "git lfs pull");
}

static void the_output_is_checked_without_a_trace(void **state)
{
    (void)state;
    assert_works(tr_export_check("new/deep", 1000));
    assert_string_equal(sandbox_list("."), "");
    sandbox_write("file", "x");
    assert_refused(tr_export_check("file/out", 0), "file is not a folder");
    assert_refused(tr_export_check("out", UINT64_C(1) << 60), "MiB free");
    assert_refused(tr_export_check("", 0), "empty");
    sandbox_write("app/config.json", "{\"port\": 80}");
    sandbox_write("words/vocab.json", "{}");
    assert_false(tr_export_would_replace("app"));
    assert_refused(save("app", small(TR_GPT2), false), "config.json is no part of a model");
    assert_refused(tr_export_check("words", 0), "vocab.json is no part of a model");

    /* Not even root can write into a folder that has been removed. */
    assert_works(tr_make_folders("gone"));
    assert_int_equal(chdir("gone") || rmdir("../gone"), 0);
    assert_refused(tr_export_check("out", 0), "is not writable");
}

static void a_save_replaces_the_model_and_nothing_else(void **state)
{
    (void)state;
    sandbox_write("m/x-notes.txt", "mine");
    assert_works(save("m", small(TR_GPT2), false));
    assert_true(tr_export_would_replace("m"));
    assert_fails(save("m", small(TR_GPT_NEO), true), UF_DRIVER, "the device is gone");
    assert_string_equal(sandbox_list("m"), MODEL_FILES "x-notes.txt ");
    assert_loads("m", small(TR_GPT2));

    sandbox_write("m/tokenizer.json", "of the earlier model");
    sandbox_write("m/.unfrag-saving/tokenizer.json", "of a killed save");
    assert_works(save("m", small(TR_GPT_NEO), false));
    assert_string_equal(sandbox_list("m"), MODEL_FILES "x-notes.txt ");
    assert_loads("m", small(TR_GPT_NEO));
}

static int renames_until_kill;
static bool has_no_links;

/* These three take the place of the C library's. */
int renameat(int oldfd, const char *old, int newfd, const char *new)
{
    if (renames_until_kill && --renames_until_kill == 0)
        _exit(1);
    return (int)syscall(SYS_renameat2, oldfd, old, newfd, new, 0);
}

int rename(const char *old, const char *new)
{
    return renameat(AT_FDCWD, old, AT_FDCWD, new);
}

int symlinkat(const char *from, int tofd, const char *to)
{
    errno = EPERM;
    return has_no_links ? -1 : (int)syscall(SYS_symlinkat, from, tofd, to);
}

static bool is_killed_while_saving(tr_config config, int renames)
{
    pid_t child = fork();
    if (child == 0) {
        renames_until_kill = renames;
        _exit(save("m", config, false) == UF_OK ? 0 : 2);
    }
    int ending;
    assert_int_equal(waitpid(child, &ending, 0), child);
    assert_true(WIFEXITED(ending) && WEXITSTATUS(ending) < 2);
    return WEXITSTATUS(ending) == 1;
}

static void a_killed_save_leaves_one_model_or_the_other(void **state)
{
    (void)state;
    int earlier = 0, later = 0;
    for (bool killed = true; killed;) {
        assert_works(save("m", small(TR_GPT2), false));
        assert_string_equal(sandbox_list("m"), MODEL_FILES);
        sandbox_write("m/special_tokens_map.json", "{}");
        killed = is_killed_while_saving(small(TR_GPT_NEO), 1 + earlier + later);
        bool is_earlier = tr_folder_has("m", "special_tokens_map.json");
        assert_loads("m", small(is_earlier ? TR_GPT2 : TR_GPT_NEO));
        assert_false(is_earlier && later);
        *(is_earlier ? &earlier : &later) += 1;
    }
    assert_true(earlier > 5 && later > 5);

    has_no_links = true;
    assert_works(save("m", small(TR_GPT2), false));
    has_no_links = false;
    assert_string_equal(sandbox_list("m"), MODEL_FILES);
    assert_loads("m", small(TR_GPT2));
}

static void a_prefix_brings_its_base_model(void **state)
{
    (void)state;
    float table[3 * 2 * 2 * WIDTH];
    assert_works(supply(NULL, (tr_weight_id){0}, 0, UF_COUNT(table), table));
    tr_pretrained model;
    tr_config deeper = small(TR_GPT2);
    assert_works(save("m", deeper, false));
    assert_works(tr_pretrained_open("m", TR_NEED_SHAPE, NULL, &model));
    assert_works(tr_export_prefix("p", &model, &(tr_prefix){3, table}, 8));
    tr_pretrained_close(&model);

    assert_int_equal(chdir("p"), 0);
    assert_loads(".", deeper);
    assert_works(tr_pretrained_open(".", TR_NEED_WEIGHTS, NULL, &model));
    assert_int_equal(model.prefix.length, 3);
    assert_memory_equal(model.prefix.table, table, sizeof table);
    tr_pretrained_close(&model);

    deeper.layers++;
    assert_works(save("../m", deeper, false));
    assert_refused(try_open("."), "the prefix does not match");
    sandbox_write("adapter_config.json", "{\"peft_type\": \"IA3\"}");
    assert_refused(try_open("."), "a IA3 adapter");
}

int main(void)
{
    setenv("HF_HUB_OFFLINE", "1", 1);
    const struct CMUnitTest tests[] = {
        sandbox_test(built_in_shapes_have_their_published_sizes),
        sandbox_test(both_architectures_come_back),
        sandbox_test(weights_must_match_their_config),
        sandbox_test(a_config_that_we_would_misread_is_refused),
        sandbox_test(missing_weights_are_explained),
        sandbox_test(the_output_is_checked_without_a_trace),
        sandbox_test(a_save_replaces_the_model_and_nothing_else),
        sandbox_test(a_killed_save_leaves_one_model_or_the_other),
        sandbox_test(a_prefix_brings_its_base_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
