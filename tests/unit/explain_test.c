/* The message scanner, on text cut anywhere and on damaged text. */
#include "tools/explain/answer.h"
#include "tools/explain/parse/matcher.h"
#include "tools/explain/parse/scan.h"

#include "alloc/base/text.h"
#include "alloc/report/oom/advice_table.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const char LOG[] =
    "[rank1]:   File \"/a/train.py\", line 7, in main\r\n"
    "[rank1]: \033[31mCUDA out of memory.\033[0m Tried to allocate 1\r\n"
    "[rank2]: Allocation on device 0 would exceed\\nCurrently allocated : 1.00 GiB\r\n"
    "[rank1]: 2.00&nbsp;MiB. GPU 0 has a total capacity of 8.00\xC2\xA0GiB of which 2 bytes is "
    "free. Process 5 has 7.90 GiB memory in use. Of the allocated memory 7.00 GiB is allocated by "
    "PyTorch, and 512.00 MiB is reserved by PyTorch but unallocated.\r\n"
    "OOM when allocating tensor with shape[2,3] and type float\n";

static uint32_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(*state >> 33);
}

static explain_scanner *scan_in_pieces(const uf_text *text, size_t piece)
{
    explain_scanner *scanner = NULL;
    assert_false(text->failed);
    assert_int_equal(explain_scanner_open(&scanner), UF_OK);
    explain_scan_begin(scanner, NULL);
    for (size_t at = 0; at < text->length; at += piece)
        assert_int_equal(explain_scan(scanner, text->bytes + at, uf_min(piece, text->length - at)),
                         UF_OK);
    assert_int_equal(explain_scan_end(scanner), UF_OK);
    return scanner;
}

static void pieces_of_any_size_give_the_same_messages(void **state)
{
    (void)state;
    enum { REPEATS = 150 }; /* several windows */
    uf_text text = {0};
    for (int i = 0; i < REPEATS; i++)
        uf_text_add(&text, "%s", LOG);
    static const size_t pieces[] = {1, 7, 511, 4096, 50000, SIZE_MAX / 2};
    for (size_t i = 0; i < UF_COUNT(pieces); i++) {
        explain_scanner *scanner = scan_in_pieces(&text, pieces[i]);
        const explain_messages *found = NULL;
        assert_int_equal(explain_scan_results(scanner, &found), UF_OK);
        assert_int_equal(found->list.count, 3);
        const explain_message *first = found->list.items;
        assert_int_equal(first->figures[EXPLAIN_REQUESTED], 12 * UF_MIB);
        assert_int_equal(first->figures[EXPLAIN_RESERVED], 7680 * UF_MIB);
        assert_int_equal(first->line, 2);
        assert_string_equal(first->traceback.site, "train.py:7");
        assert_int_equal(first[1].figures[EXPLAIN_ALLOCATED], UF_GIB);
        assert_int_equal(first[2].figures[EXPLAIN_REQUESTED], 24);
        for (size_t j = 0; j < 3; j++)
            assert_int_equal(first[j].count, REPEATS);
        explain_scanner_close(scanner);
    }
    free(text.bytes);
}

/* A pattern's words, with an odd figure for each group. */
static void add_phrase(uf_text *text, uint64_t *random, const char *regex)
{
    static const char *const values[] = {"0 bytes",
                                         "3.50 GiB",
                                         "20 MiB",
                                         "1023 PiB",
                                         "7",
                                         "9,0 and type half",
                                         "99999999999999999999 EiB"};
    for (int depth = 0; *regex; regex++) {
        if (*regex == '(' && depth++ == 0)
            uf_text_add(text, "%s", values[next_random(random) % UF_COUNT(values)]);
        else if (depth == 0)
            uf_text_add_bytes(text, regex, 1);
        depth -= *regex == ')';
    }
}

/* A phrase, a piece of the log, or a byte. */
static void add_noise(uf_text *text, uint64_t *random, size_t phrase_count)
{
    uint32_t kind = next_random(random) % 8;
    if (kind == 0) {
        uf_text_add_bytes(text, &(char){(char)next_random(random)}, 1);
    } else if (kind < 3) {
        uf_text_add(text, "%.*s", (int)(next_random(random) % 300),
                    LOG + next_random(random) % sizeof LOG);
    } else {
        add_phrase(text, random, explain_patterns[next_random(random) % phrase_count].regex);
        uf_text_add(text, kind == 3 ? "\n" : " ");
    }
}

static void any_text_gets_a_printable_answer(void **state)
{
    (void)state;
    size_t phrase_count = 1, answers = 0;
    while (explain_patterns[phrase_count].regex)
        phrase_count++;
    uint64_t random = 1;
    for (int round = 0; round < 3000; round++) {
        uf_text text = {0};
        for (uint32_t parts = 1 + next_random(&random) % 30; parts > 0; parts--)
            add_noise(&text, &random, round % 2 ? phrase_count : 1 + phrase_count / 3);
        explain_scanner *scanner = scan_in_pieces(&text, 1000);
        const explain_messages *found = NULL;
        assert_int_equal(explain_scan_results(scanner, &found), UF_OK);
        char *answer = NULL;
        if (found->list.count) {
            assert_int_equal(explain_as_text(found, 0, &answer), UF_OK);
            for (const char *at = answer; *at; at++)
                assert_true(*at == '\n' || (unsigned char)*at >= ' ');
            assert_null(strstr(answer, "16.00 EiB")); /* an unknown figure, printed */
            json_t *json = explain_as_json(found);
            assert_int_equal(json_array_size(json_object_get(json, "messages")), found->list.count);
            json_decref(json);
            answers++;
        }
        free(answer);
        free(text.bytes);
        explain_scanner_close(scanner);
    }
    assert_true(answers > 2000);
}

static const explain_pattern *offered;

static bool is_wanted(const void *wanted, const explain_match *match)
{
    if (match->pattern == wanted)
        offered = wanted;
    return match->pattern == wanted;
}

/* A pattern is compiled only when some text begins as it does. */
static void every_pattern_is_found_and_compiles(void **state)
{
    (void)state;
    explain_matcher *matcher = NULL;
    assert_int_equal(explain_matcher_open(&matcher), UF_OK);
    for (const explain_pattern *row = explain_patterns; row->regex; row++) {
        const char *text = *row->regex == '(' ? "1" : row->regex;
        explain_match match;
        assert_int_equal(explain_match_at(matcher, text, text, is_wanted, row, &match), UF_OK);
        assert_ptr_equal(offered, row);
    }
    explain_matcher_close(matcher);
}

static void every_figure_in_the_advice_exists(void **state)
{
    (void)state;
    uf_evidence known = {
        .request = UF_GIB,
        .usable = 8 * UF_GIB,
        .outside = 2 * UF_GIB,
        .others = UF_GIB,
        .private_pools = UF_GIB,
        .leak_site = "a.py:1",
        .pin_site = "a.py:2",
        .cause = {.ratio = 2, .holders = "a, b", .holding = {.held_by = "a", .optimizer = "adam"}},
        .program = {.rows = 8,
                    .batch_size = 8,
                    .length = 512,
                    .batch_values = 4096,
                    .layer_list = "model.layers",
                    .layer_class = "Block",
                    .language_model = "model",
                    .called = "model",
                    .optimizer = "adam",
                    .batch = "x",
                    .batch_table = "batch",
                    .batch_mates = "x, y"}};
    /* A batch has grown either in its rows or in its length. */
    uf_case more_rows = uf_case_of(&known);
    known.cause.ratio = 3;
    uf_case longer_rows = uf_case_of(&known);
    uf_text text = {0};
    for (const uf_advice *row = uf_advice_table; row < uf_advice_table + uf_advice_count; row++) {
        const char *templates[] = {row->text, row->code, row->change, row->remark};
        for (size_t i = 0; i < UF_COUNT(templates); i++)
            assert_true(!templates[i] || uf_template_fill(&more_rows, templates[i], &text) ||
                        uf_template_fill(&longer_rows, templates[i], &text));
    }
    assert_true(text.bytes && !strstr(text.bytes, "{{"));
    free(text.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_of_any_size_give_the_same_messages),
        cmocka_unit_test(every_pattern_is_found_and_compiles),
        cmocka_unit_test(every_figure_in_the_advice_exists),
        cmocka_unit_test(any_text_gets_a_printable_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
