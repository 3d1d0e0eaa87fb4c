/* Heaps that keep another allocator's books. */
#include "tests/support/recordings.h"
#include "tests/support/reports.h"
#include "tools/standin/standin.h"

#include <malloc.h>
#include <stdlib.h>

#define BASE (UINT64_C(1) << 40)

static uf_heap *heap;
static uf_callsite site;

static void tell(uf_observed kind, uint64_t address, uint64_t size)
{
    uf_observation seen = UF_OBSERVATION_INIT;
    seen.kind = kind;
    seen.address = address;
    seen.size = size;
    seen.site = site;
    assert_ok(uf_observe(heap, &seen));
}

static uf_heap_options observing(uf_device_kind device)
{
    site = 0;
    return heap_options(device, UF_POLICY_OBSERVE, UF_AUTO);
}

static void record_a_caching_heap_until_it_fails(uint64_t seed, uint64_t max_split_size)
{
    uf_heap_options options = heap_options(UF_DEVICE_DRY, UF_POLICY_CACHING, 600 * UF_MIB);
    options.max_split_size = max_split_size;
    uf_recorder *recorder = record_to_file(&options);
    uf_heap *real = open_heap(options);
    void *blocks[40] = {0};
    for (uint64_t turn = 1;; turn++) {
        void **block = &blocks[random_below(&seed, UF_COUNT(blocks))];
        assert_ok(uf_free(real, *block, NULL));
        uint64_t size = 1 + random_below(&seed, turn * UF_MIB / (turn % 3 ? 16 : 512));
        if (uf_alloc(real, size, NULL, block) != UF_OK)
            break;
        assert_true(turn % 50 || uf_step(real) == UF_OK);
    }
    close_heap(real);
    assert_ok(uf_recorder_close(recorder));
}

static void retell_the_recording(void)
{
    static const uf_observed kinds[] = {[UF_EVENT_ALLOC] = UF_OBSERVED_ALLOC,
                                        [UF_EVENT_FREE] = UF_OBSERVED_FREE,
                                        [UF_EVENT_OOM] = UF_OBSERVED_OOM,
                                        [UF_EVENT_SEGMENT_ALLOC] = UF_OBSERVED_SEGMENT_ALLOC,
                                        [UF_EVENT_SEGMENT_FREE] = UF_OBSERVED_SEGMENT_FREE};
    uf_history *history;
    assert_ok(uf_recording_open("run.db", &history));
    uf_event *events = all_events(history);
    for (const uf_event *event = events; event < events + history->event_count; event++) {
        if (event->kind == UF_EVENT_STEP)
            assert_ok(uf_step(heap));
        else
            tell(kinds[event->kind], event->address, event->size);
        uf_extent block = UF_EXTENT_INIT;
        if (event->kind != UF_EVENT_ALLOC)
            continue;
        assert_ok(uf_block_find(heap, uf_pointer(event->address), &block));
        assert_int_equal(block.size, event->size + event->padding);
    }
    free(events);
    uf_history_close(history);
}

static void an_observer_reaches_the_report_of_the_heap_that_it_watches(void **state)
{
    (void)state;
    static const char *const keys[] = {"verdict", "basis",    "needed",    "step",
                                       "live",    "reserved", "breakdown", "gaps"};
    for (uint64_t seed = 1; seed <= 8; seed++) {
        uf_heap_options options = observing(UF_DEVICE_DRY);
        options.max_split_size = seed % 2 ? UF_AUTO : 24 * UF_MIB;
        record_a_caching_heap_until_it_fails(seed, options.max_split_size);
        heap = open_heap(options);
        assert_ok(uf_capacity_set(heap, 600 * UF_MIB));
        retell_the_recording();
        json_t *real = report_of_file("run.db"), *observed = report_of(heap, 0);
        for (size_t i = 0; i < UF_COUNT(keys); i++)
            if (!json_equal(json_object_get(first_of(real, "ooms"), keys[i]),
                            json_object_get(observed, keys[i])))
                fail_msg("seed %d: %s differs", (int)seed, keys[i]);
        json_decref(real);
        json_decref(observed);
        close_heap(heap);
    }
}

static void fail_with(uint64_t request, uint64_t device_free)
{
    uf_observation oom = {sizeof oom, UF_OBSERVED_OOM, .size = request, .site = site,
                          .device_free = device_free};
    assert_ok(uf_observe(heap, &oom));
}

static uf_heap *observe_a_card(void)
{
    standin_config card = standin_defaults();
    card.no_bytes = true;
    standin_reset(&card);
    uf_heap_options options = observing(UF_DEVICE_CUDA);
    options.page_size = UF_AUTO;
    return open_heap(options);
}

static void the_cards_size_shows_who_else_holds_it(void **state)
{
    (void)state;
    heap = observe_a_card();
    tell(UF_OBSERVED_SEGMENT_ALLOC, BASE, 200 * UF_MIB);
    tell(UF_OBSERVED_ALLOC, BASE, 200 * UF_MIB);
    fail_with(150 * UF_MIB, 100 * UF_MIB);
    json_t *report = report_of(heap, 0);
    assert_text(report, "verdict", "other_process");
    assert_int_equal(number(report, "total"), UF_GIB);
    assert_int_equal(number(report, "outside"), 724 * UF_MIB);
    assert_sums_to_capacity(report);
    json_decref(report);
    close_heap(heap);
    assert_int_equal(standin_calls("cuMemCreate") + standin_calls("cuMemAddressReserve") +
                         standin_calls("cuCtxSynchronize"),
                     0);
    assert_null(standin_leak());
    assert_string_equal(notices, "");
}

static void fragmentation_under_pytorch_offers_our_allocator(void **state)
{
    (void)state;
    heap = observe_a_card();
    site = forward_line(12);
    tell(UF_OBSERVED_SEGMENT_ALLOC, BASE, 900 * UF_MIB);
    for (int step = 0; step < 3; step++) {
        for (uint64_t i = 0; i < 4; i++)
            tell(UF_OBSERVED_ALLOC, BASE + (i + 1) * 180 * UF_MIB, 10 * UF_MIB);
        if (step == 2)
            break;
        tell(UF_OBSERVED_ALLOC, BASE, 170 * UF_MIB);
        for (uint64_t i = 0; i < 5; i++)
            tell(UF_OBSERVED_FREE, BASE + i * 180 * UF_MIB, 0);
        assert_ok(uf_step(heap));
    }
    fail_with(190 * UF_MIB, 124 * UF_MIB);
    assert_report_says(heap, "fragmentation (likely)", true);
    assert_report_says(heap, "unfrag run YOUR COMMAND", true);
    assert_report_says(heap, "expandable_segments:True", true);
    assert_report_says(heap, "--spill", false);
    close_heap(heap);
}

static void the_recording_reads_as_an_imported_snapshot_does(void **state)
{
    (void)state;
    uf_heap_options options = observing(UF_DEVICE_DRY);
    uf_recorder *recorder = record_to_file(&options);
    heap = open_heap(options);
    tell(UF_OBSERVED_FREE, 512, 0); /* of what was there before the observer */
    tell(UF_OBSERVED_SEGMENT_FREE, 512, 512);
    tell(UF_OBSERVED_MAP, BASE, 2 * UF_MIB);
    tell(UF_OBSERVED_MAP, BASE + 2 * UF_MIB, 4 * UF_MIB);
    tell(UF_OBSERVED_ALLOC, BASE, 100);
    tell(UF_OBSERVED_FREE_REQUESTED, BASE, 0);
    tell(UF_OBSERVED_ALLOC, BASE + 512, 200);
    tell(UF_OBSERVED_FREE, BASE, 0);
    tell(UF_OBSERVED_ALLOC, BASE + 512, 300); /* a free was missed */
    tell(UF_OBSERVED_FREE_REQUESTED, BASE + 512, 0);
    tell(UF_OBSERVED_FREE, BASE + 512, 0);
    site = script_line(5, "empty_cache", "/env/site-packages/torch/cuda/memory.py");
    tell(UF_OBSERVED_UNMAP, BASE, 2 * UF_MIB);
    tell(UF_OBSERVED_UNMAP, BASE + 4 * UF_MIB, 8 * UF_MIB);
    uf_stats stats = stats_of(heap);
    assert_int_equal(stats.policy, UF_POLICY_OBSERVE);
    assert_int_equal(stats.reserved, 2 * UF_MIB);
    assert_int_equal(stats.peak_occupied, 1024);
    close_heap(heap);
    assert_ok(uf_recorder_close(recorder));
    assert_string_equal(
        run_sql("run.db", "SELECT policy FROM devices; SELECT kind, id, size FROM events"),
        "pytorch_expandable\npages_map|0|2097152\npages_map|0|4194304\nalloc|1|100\n"
        "free_requested|1|0\nalloc|2|200\nfree|1|100\nfree|2|200\nalloc|3|300\nfree|3|300\n"
        "trim|0|0\npages_unmap|0|2097152\npages_unmap|0|2097152\n");
}

static size_t heap_bytes(void)
{
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

static void memory_stays_flat(void **state)
{
    (void)state;
    heap = open_heap(observing(UF_DEVICE_DRY));
    size_t early = 0;
    for (uint64_t i = 0; i < 100000; i++) {
        uint64_t address = BASE + i * 4 * UF_MIB;
        site = i % 1000 ? site : forward_line(1);
        tell(UF_OBSERVED_SEGMENT_ALLOC, address, 4 * UF_MIB);
        tell(UF_OBSERVED_ALLOC, address, 3 * UF_MIB);
        fail_with(UF_GIB, 0);
        tell(UF_OBSERVED_FREE, address, 0);
        tell(UF_OBSERVED_SEGMENT_FREE, address, 4 * UF_MIB);
        early = i == 2000 ? heap_bytes() : early;
    }
    assert_true(heap_bytes() <= early + 4096);
    close_heap(heap);
}

static void an_observer_refuses_an_allocators_calls(void **state)
{
    (void)state;
    uf_heap_options options = observing(UF_DEVICE_DRY);
    heap = open_heap(options);
    tell(UF_OBSERVED_ALLOC, BASE, 100);
    void *block = uf_pointer(BASE);
    uf_pool pool;
    uint64_t size;
    assert_status(uf_free(heap, block, NULL), UF_INVALID, "only observes");
    assert_status(uf_use_on(heap, block, NULL), UF_INVALID, "only observes");
    assert_status(uf_alloc(heap, 1, NULL, &block), UF_INVALID, "only observes");
    assert_status(uf_trim(heap, NULL), UF_INVALID, "only observes");
    assert_status(uf_pool_create(heap, &pool), UF_INVALID, "only observes");
    assert_status(uf_largest_request(heap, &size), UF_INVALID, "only observes");
    assert_status(uf_peer_allow(heap, 1), UF_INVALID, "only observes");

    uf_observation seen = UF_OBSERVATION_INIT;
    assert_status(uf_observe(heap, NULL), UF_INVALID, "NULL");
    assert_status(uf_observe(heap, &seen), UF_INVALID, "no device has 0 bytes");
    seen.pool = 1 << 16;
    assert_status(uf_observe(heap, &seen), UF_INVALID, "at most 65535");
    seen.kind = 99;
    assert_status(uf_observe(heap, &seen), UF_INVALID, "99 is no");
    options.spill = 1;
    uf_heap *spilling;
    assert_status(uf_heap_open(&options, &spilling), UF_INVALID, "cannot spill");
    assert_int_equal(stats_of(heap).live, 100);
    close_heap(heap);
}

static void tell_pool(uf_observed kind, uint64_t size)
{
    uf_observation seen = UF_OBSERVATION_INIT;
    seen.kind = kind;
    seen.address = BASE;
    seen.size = size;
    seen.pool = 7;
    assert_ok(uf_observe(heap, &seen));
}

static void another_allocators_memory_counts_beside_the_heaps_own(void **state)
{
    heap = open_heap(heap_options(UF_DEVICE_HOST, policy_of(state), 100 * UF_MIB));
    void *own = must_alloc(heap, 20 * UF_MIB, NULL), *more;
    tell_pool(UF_OBSERVED_SEGMENT_ALLOC, 60 * UF_MIB);
    tell_pool(UF_OBSERVED_ALLOC, 10 * UF_MIB);
    assert_int_equal(stats_of(heap).live, 30 * UF_MIB);
    assert_int_equal(stats_of(heap).reserved, 80 * UF_MIB);
    assert_ok(uf_heap_check(heap));

    /* Neither allocator can free the other's block. */
    assert_status(uf_free(heap, uf_pointer(BASE), NULL), UF_INVALID, "another allocator's");
    assert_status(uf_use_on(heap, uf_pointer(BASE), NULL), UF_INVALID, "another allocator's");
    tell(UF_OBSERVED_FREE, (uintptr_t)own, 0);
    assert_int_equal(stats_of(heap).live_blocks, 2);

    assert_ok(uf_try_alloc_at(heap, 30 * UF_MIB, NULL, 0, &more));
    assert_null(more);
    assert_int_equal(stats_of(heap).ooms, 0);
    assert_status(uf_alloc(heap, 30 * UF_MIB, NULL, &more), UF_OUT_OF_MEMORY, "");
    char *text;
    assert_ok(uf_report(heap, 0, &text));
    assert_non_null(strstr(text, "private pools"));
    assert_non_null(strstr(strstr(text, "private pools"), "50.0 MiB"));
    uf_text_free(text);

    tell_pool(UF_OBSERVED_FREE, 0);
    tell_pool(UF_OBSERVED_SEGMENT_FREE, 60 * UF_MIB);
    assert_ok(uf_try_alloc_at(heap, 80 * UF_MIB, NULL, 0, &more));
    assert_non_null(more);
    close_heap(heap);
}

static void memory_that_is_not_on_the_card_takes_no_room(void **state)
{
    (void)state;
    standin_config config = standin_defaults();
    config.capacity = 64 * UF_MIB;
    standin_reset(&config);
    uf_heap_options options = heap_options(UF_DEVICE_CUDA, UF_POLICY_STITCH, UF_AUTO);
    options.page_size = UF_AUTO;
    heap = open_heap(options);
    tell_pool(UF_OBSERVED_SEGMENT_ALLOC, 60 * UF_MIB);
    tell_pool(UF_OBSERVED_ALLOC, 60 * UF_MIB);
    must_alloc(heap, 64 * UF_MIB, NULL);
    close_heap(heap);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(an_observer_reaches_the_report_of_the_heap_that_it_watches),
        cmocka_unit_test(the_cards_size_shows_who_else_holds_it),
        cmocka_unit_test(fragmentation_under_pytorch_offers_our_allocator),
        test_in_folder(the_recording_reads_as_an_imported_snapshot_does),
        cmocka_unit_test(memory_stays_flat),
        UNDER_BOTH(another_allocators_memory_counts_beside_the_heaps_own),
        cmocka_unit_test(memory_that_is_not_on_the_card_takes_no_room),
        cmocka_unit_test(an_observer_refuses_an_allocators_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
