/* uf_report() on live heaps, and the set of ranges under it. */
#include "alloc/base/ranges.h"
#include "tests/support/recordings.h"
#include "tests/support/reports.h"
#include "tools/standin/standin.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void an_oom_is_reported_as_of_its_moment(void **state)
{
    uf_heap_options options = heap_options(UF_DEVICE_DRY, policy_of(state), 64 * UF_MIB);
    options.stacks = true;
    uf_heap *heap = open_heap(options);
    void *block;
    assert_ok(uf_tag_set("table"));
    assert_ok(uf_alloc(heap, 50 * UF_MIB, NULL, &block));
    int line = __LINE__ - 1;
    assert_ok(uf_tag_set(NULL));
    must_fail_to_alloc(heap, 20 * UF_MIB);
    assert_ok(uf_free(heap, block, NULL));

    json_t *report = report_of(heap, 0);
    assert_non_null(strstr(uf_last_error(), "no room for 20.0 MiB"));
    assert_text(report, "verdict", "too_large");
    assert_text(report, "basis", "proved");
    assert_int_equal(number(report, "request"), 20 * UF_MIB);
    assert_int_equal(number(report, "live"), 50 * UF_MIB);
    assert_sums_to_capacity(report);
    json_t *holder = json_array_get(json_object_get(report, "holders"), 0);
    char site[64];
    snprintf(site, sizeof site, "%s:%d", __FILE__, line);
    assert_non_null(strstr(json_string_value(json_object_get(holder, "site")), site));
    assert_text(holder, "role", "table");
    json_decref(report);

    report = report_of(heap, UF_REPORT_NOW);
    assert_true(json_is_null(json_object_get(report, "verdict")));
    assert_int_equal(number(report, "live"), 0);
    assert_int_equal(number(report, "peak_live"), 50 * UF_MIB);
    json_decref(report);
    close_heap(heap);
}

static void a_stitched_block_occupies_its_home_pages(void **state)
{
    (void)state;
    uf_heap *heap = open_heap(heap_options(UF_DEVICE_DRY, UF_POLICY_STITCH, 16 * PAGE));
    void *blocks[16];
    scatter(heap, NULL, blocks, UF_COUNT(blocks));
    must_alloc(heap, 5 * PAGE + PAGE / 4, NULL);
    assert_int_equal(stats_of(heap).stitches, 1);
    must_fail_to_alloc(heap, 3 * PAGE);

    json_t *report = report_of(heap, 0);
    assert_sums_to_capacity(report);
    assert_int_equal(part(report, "live"), 13 * PAGE + PAGE / 4);
    assert_int_equal(part(report, "rounding") + part(report, "pinned"), 3 * PAGE / 4);
    assert_int_equal(part(report, "cached"), 2 * PAGE);
    json_decref(report);
    close_heap(heap);
}

static void free_pages_are_what_a_trim_gives_back(void **state)
{
    (void)state;
    uint64_t seed = 5;
    uf_heap_options options = heap_options(UF_DEVICE_DRY, UF_POLICY_STITCH, 80 * UF_GIB);
    uf_recorder *recorder = record_to_file(&options);
    uf_heap *heap = open_heap(options);
    void *blocks[40] = {0};
    for (int turn = 1; turn <= 400; turn++) {
        void **block = &blocks[random_below(&seed, UF_COUNT(blocks))];
        assert_ok(uf_free(heap, *block, NULL));
        uint64_t size = 1 + random_below(&seed, (turn % 2 ? 9 : 150) * UF_MIB);
        *block = turn % 3 ? must_alloc(heap, size, NULL) : NULL;
        if (turn % 40)
            continue;
        assert_ok(uf_recorder_flush(recorder));
        json_t *live = report_of(heap, UF_REPORT_NOW);
        uf_history *history;
        char *text;
        assert_ok(uf_recording_open("run.db", &history));
        assert_ok(uf_report_moment(
            history, 0, &(uf_report_options){UF_REPORT_JSON, .at = {UF_AT_END, 0}}, &text));
        json_t *recorded = json_loads(text, 0, NULL);
        uint64_t before = stats_of(heap).reserved;
        assert_ok(uf_trim(heap, NULL));
        assert_int_equal(part(live, "cached"), before - stats_of(heap).reserved);
        assert_int_equal(part(recorded, "cached"), part(live, "cached"));
        json_decref(live);
        json_decref(recorded);
        uf_text_free(text);
        uf_history_close(history);
    }
    close_heap(heap);
    assert_ok(uf_recorder_close(recorder));
}

static void every_byte_is_accounted_for_after_random_use(void **state)
{
    uint64_t seed = 7;
    uf_heap *heap = open_heap(heap_options(UF_DEVICE_DRY, policy_of(state), 96 * UF_MIB));
    void *blocks[48] = {0};
    uint64_t reported = 0;
    for (int turn = 0; turn < 6000; turn++) {
        void **block = &blocks[random_below(&seed, UF_COUNT(blocks))];
        assert_ok(uf_free(heap, *block, NULL));
        *block = NULL;
        if (turn % 100 == 0)
            assert_ok(uf_step(heap));
        if (uf_alloc(heap, random_size(&seed, 60 * UF_MIB), NULL, block) == UF_OK || turn % 8)
            continue;
        json_t *report = report_of(heap, 0);
        assert_sums_to_capacity(report);
        assert_int_equal(number(report, "live"), stats_of(heap).live);
        assert_int_equal(number(report, "reserved"), stats_of(heap).reserved);
        json_decref(report);
        reported++;
    }
    assert_true(reported > 10);
    close_heap(heap);
}

static void a_private_pool_keeps_its_holes(void **state)
{
    uf_heap *heap = open_heap(heap_options(UF_DEVICE_DRY, policy_of(state), 64 * UF_MIB));
    uf_pool pool;
    assert_ok(uf_pool_create(heap, &pool));
    assert_ok(uf_pool_begin(heap, pool, NULL));
    assert_ok(uf_free(heap, must_alloc(heap, 20 * UF_MIB, NULL), NULL));
    assert_ok(uf_pool_end(heap, NULL));
    for (int released = 0; released < 2; released++) {
        json_t *report = report_of(heap, 0);
        assert_int_equal(part(report, "private_pools"), released ? 0 : 20 * UF_MIB);
        assert_sums_to_capacity(report);
        json_decref(report);
        assert_true(released || uf_pool_release(heap, pool) == UF_OK);
    }
    close_heap(heap);
}

/* Leaves 20 MiB pinned in a 40 MiB segment, and asks for 30 of the heap's 64. */
static uf_heap *fragmented_heap(void)
{
    uf_heap *heap = open_heap(heap_options(UF_DEVICE_DRY, UF_POLICY_CACHING, 64 * UF_MIB));
    assert_ok(uf_free(heap, must_alloc(heap, 40 * UF_MIB, NULL), NULL));
    must_alloc(heap, 20 * UF_MIB, NULL);
    must_fail_to_alloc(heap, 30 * UF_MIB);
    return heap;
}

static void a_plan_proves_the_verdict_unless_the_job_outgrew_it(void **state)
{
    (void)state;
    static const struct {
        uint64_t peak_mib;
        bool fits;
        const char *verdict, *basis;
    } cases[] = {{55, true, "fragmentation", "proved"},
                 {90, false, "too_large", "proved"},
                 {30, true, "cannot_tell", "likely"}};
    uf_plan_fix fixes[] = {{"--large", "", 80 * UF_MIB, false, true},
                           {"--small", "slower", 10 * UF_MIB, true, true}};
    uf_heap *heap = fragmented_heap();
    for (size_t i = 0; i < UF_COUNT(cases); i++) {
        uf_plan plan = {sizeof plan, cases[i].peak_mib * UF_MIB, cases[i].fits, NULL, 0, fixes, 2};
        assert_ok(uf_plan_set(heap, &plan));
        json_t *report = report_of(heap, 0);
        assert_text(report, "verdict", cases[i].verdict);
        assert_text(report, "basis", cases[i].basis);
        if (strcmp(cases[i].basis, "proved") == 0) {
            assert_text(json_array_get(json_object_get(report, "fixes"), 0), "change", "--small");
            assert_text(json_array_get(json_object_get(report, "will_not_help"), 0), "change",
                        "--large");
        }
        json_decref(report);
    }
    close_heap(heap);
}

static void a_leak_older_than_the_heaps_memory_is_found(void **state)
{
    uf_heap *heap = open_heap(heap_options(UF_DEVICE_DRY, policy_of(state), 256 * UF_MIB));
    void *kept, *temporary;
    while (uf_alloc(heap, 64 * UF_KIB, NULL, &kept) == UF_OK &&
           uf_alloc(heap, 30 * UF_MIB, NULL, &temporary) == UF_OK) {
        assert_ok(uf_free(heap, temporary, NULL));
        for (int i = 0; i < 50; i++)
            assert_ok(uf_free(heap, must_alloc(heap, 30 * UF_MIB, NULL), NULL));
        assert_ok(uf_step(heap));
    }
    json_t *report = report_of(heap, 0);
    assert_text(report, "verdict", "leak");
    assert_int_equal(number(report, "step"), stats_of(heap).steps + 1);
    json_t *leak = json_array_get(json_object_get(report, "leaks"), 0);
    assert_int_equal(number(leak, "bytes_per_step"), 64 * UF_KIB);
    assert_true(number(leak, "steps") < stats_of(heap).steps / 2);
    assert_true(number(leak, "bytes") > 200 * UF_MIB);
    json_decref(report);
    close_heap(heap);
}

static void another_process_is_blamed_whenever_it_came(void **state)
{
    for (int came_first = 0; came_first < 2; came_first++) {
        standin_config card = standin_defaults();
        card.no_bytes = true;
        card.taken = came_first ? 700 * UF_MIB : 0;
        standin_reset(&card);
        uf_heap_options options = heap_options(UF_DEVICE_CUDA, policy_of(state), UF_AUTO);
        options.page_size = UF_AUTO;
        uf_heap *heap = open_heap(options);
        must_alloc(heap, 200 * UF_MIB, NULL);
        card.taken = 700 * UF_MIB;
        standin_config_set(&card);
        must_fail_to_alloc(heap, 150 * UF_MIB);

        json_t *report = report_of(heap, 0);
        assert_text(report, "verdict", "other_process");
        assert_int_equal(number(report, "outside"), 700 * UF_MIB);
        assert_int_equal(part(report, "taken"), came_first ? 0 : 700 * UF_MIB);
        assert_sums_to_capacity(report);
        json_decref(report);
        close_heap(heap);
    }
}

static void flags_choose_the_form(void **state)
{
    (void)state;
    uf_heap *heap = fragmented_heap();
    char *text = NULL;
    assert_status(uf_report(NULL, 0, &text), UF_INVALID, "heap is NULL");
    assert_status(uf_report(heap, 1U << 20, &text), UF_INVALID, "unknown flags");
    assert_status(uf_report(heap, UF_REPORT_JSON | UF_REPORT_MARKDOWN, &text), UF_INVALID, "both");
    static const struct {
        unsigned flags;
        const char *start;
    } forms[] = {{0, "unfrag: out"}, {UF_REPORT_MARKDOWN, "### "}, {UF_REPORT_COLOR, "\033[1m"}};
    for (size_t i = 0; i < UF_COUNT(forms); i++) {
        assert_ok(uf_report(heap, forms[i].flags, &text));
        assert_memory_equal(text, forms[i].start, strlen(forms[i].start));
        assert_int_equal(text[strlen(text) - 1], '\n');
        uf_text_free(text);
    }
    close_heap(heap);
}

/* The linker routes the library's allocations through these wrappers (mk/test.mk). */
static uint64_t allocations_left = UINT64_MAX;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);
UF_API void *__wrap_calloc(size_t count, size_t size);
UF_API void *__wrap_realloc(void *old, size_t size);

void *__wrap_calloc(size_t count, size_t size)
{
    return allocations_left-- == 0 ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t size)
{
    return allocations_left-- == 0 ? NULL : __real_realloc(old, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void *allocate_for_json(size_t size)
{
    return calloc(1, size);
}

static void a_lack_of_host_memory_gives_an_error(void **state)
{
    (void)state;
    uf_heap *heap = open_heap(heap_options(UF_DEVICE_DRY, UF_POLICY_CACHING, 64 * UF_MIB));
    for (int step = 0; step < 5; step++) {
        must_alloc(heap, 512, NULL);
        assert_ok(uf_free(heap, must_alloc(heap, 40 * UF_MIB, NULL), NULL));
        assert_ok(uf_step(heap));
    }
    must_alloc(heap, 12 * UF_MIB, NULL);
    must_fail_to_alloc(heap, 40 * UF_MIB);
    json_set_alloc_funcs(allocate_for_json, free);
    for (unsigned flags = 0; flags <= UF_REPORT_JSON; flags++) {
        uint64_t failures = 0;
        for (bool fired = true; fired; failures++) {
            char *text = NULL;
            allocations_left = failures;
            uf_status status = uf_report(heap, flags, &text);
            fired = allocations_left > failures;
            allocations_left = UINT64_MAX;
            assert_true(status == UF_OK ? text != NULL : fired && status == UF_NO_HOST_MEMORY);
            uf_text_free(text);
        }
        assert_true(failures > 50);
    }
    json_set_alloc_funcs(malloc, free);
    close_heap(heap);
}

static void ranges_agree_with_a_table_of_addresses(void **state)
{
    (void)state;
    enum { SPACE = 96 };
    uint64_t seed = 1, home_of[SPACE] = {0};
    uf_ranges ranges = {0};
    for (int turn = 0; turn < 5000; turn++) {
        uint64_t address = random_below(&seed, SPACE - 16), size = random_below(&seed, 16);
        uint64_t home = random_below(&seed, 2) * (1000 + random_below(&seed, 1000));
        assert_ok(home ? uf_ranges_add(&ranges, (uf_range){address, size, .home = home})
                       : uf_ranges_remove(&ranges, address, size));
        for (uint64_t i = 0; i < size; i++)
            home_of[address + i] = home ? home + i : 0;
        for (uint64_t at = 0; at < SPACE; at++) {
            const uf_range *range = uf_ranges_find(&ranges, at, 1);
            assert_int_equal(range ? range->home + at - range->address : 0, home_of[at]);
        }
    }
    uf_ranges_destroy(&ranges);
}

/* A sorted array would move terabytes for this. */
static void ranges_take_falling_addresses_and_join(void **state)
{
    (void)state;
    enum { COUNT = 1 << 19 };
    uf_ranges ranges = {0};
    for (uint64_t i = COUNT; i-- > 0;)
        assert_ok(uf_ranges_join(&ranges, (uf_range){2 * i, 1, .paged = true}));
    assert_null(uf_ranges_find(&ranges, 1, 1));
    for (uint64_t i = 0; i < COUNT; i++)
        assert_ok(uf_ranges_join(&ranges, (uf_range){2 * i + 1, 1, .paged = true}));
    assert_int_equal(uf_ranges_from(&ranges, 0)->size, 2 * COUNT);
    uf_ranges_destroy(&ranges);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        UNDER_BOTH(an_oom_is_reported_as_of_its_moment),
        cmocka_unit_test(a_stitched_block_occupies_its_home_pages),
        test_in_folder(free_pages_are_what_a_trim_gives_back),
        UNDER_BOTH(every_byte_is_accounted_for_after_random_use),
        UNDER_BOTH(a_private_pool_keeps_its_holes),
        cmocka_unit_test(a_plan_proves_the_verdict_unless_the_job_outgrew_it),
        UNDER_BOTH(a_leak_older_than_the_heaps_memory_is_found),
        UNDER_BOTH(another_process_is_blamed_whenever_it_came),
        cmocka_unit_test(flags_choose_the_form),
        cmocka_unit_test(a_lack_of_host_memory_gives_an_error),
        cmocka_unit_test(ranges_take_falling_addresses_and_join),
        cmocka_unit_test(ranges_agree_with_a_table_of_addresses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
