/* The limits and moods of real drivers, over the stand-in. */
#include "alloc/heap/heap.h"
#include "tests/support/gpus.h"
#include "tests/support/reports.h"
#include "tools/standin/standin.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void another_process_takes(uint64_t bytes)
{
    standin_config config = standin_config_get();
    config.taken = bytes;
    standin_config_set(&config);
}

static void expect_host_because(standin_config config, const char *reason)
{
    standin_reset(&config);
    uf_heap_options options = heap_options(UF_DEVICE_AUTO, UF_POLICY_STITCH, UF_MIB);
    uf_heap *heap = open_heap(options);
    assert_int_equal(stats_of(heap).device, UF_DEVICE_HOST);
    assert_non_null(strstr(notices, reason));
    assert_ptr_equal(strchr(notices, '\n'), notices + strlen(notices) - 1);
    close_heap(heap);
    options.device = UF_DEVICE_CUDA;
    assert_status(uf_heap_open(&options, &heap), UF_UNAVAILABLE, reason);
}

static void the_default_is_cuda_where_it_works_else_host_with_one_line(void **state)
{
    standin_config config = standin_defaults();
    standin_reset(&config);
    uf_heap *heap;
    assert_ok(uf_heap_open(NULL, &heap));
    assert_int_equal(stats_of(heap).device, UF_DEVICE_CUDA);
    assert_int_equal(stats_of(heap).capacity, config.capacity - config.capacity / 16);
    close_heap(heap);
    config.devices = 0;
    expect_host_because(config, "sees no GPU");
    config = standin_defaults();
    config.init_code = CUDA_ERROR_STUB_LIBRARY;
    expect_host_because(config, "link stub");
    (void)state;
}

static void the_capacity_is_what_is_free_less_headroom(void **state)
{
    start_driver(card_of(100 * PAGE));
    another_process_takes(30 * PAGE);
    uf_heap_options options = heap_options(UF_DEVICE_CUDA, UF_POLICY_STITCH, 90 * PAGE);
    options.headroom = 10 * PAGE;
    uf_heap *heap = open_heap(options);
    assert_non_null(strstr(notices, "the limit is 3.75 MiB, not 5.63 MiB"));
    void *block = must_alloc(heap, 60 * PAGE, NULL);
    assert_status(uf_alloc(heap, 1, NULL, &block), UF_OUT_OF_MEMORY, "");
    assert_int_equal(standin_usage_get().free_bytes[0], 10 * PAGE);
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void expect_caching_because(standin_config config, const char *reason)
{
    start_driver(config);
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    assert_int_equal(stats_of(heap).policy, UF_POLICY_CACHING);
    assert_non_null(strstr(notices, reason));
    busy_block(heap, 3 * UF_MIB, NULL);
    assert_int_equal(standin_usage_get().allocations, 1);
    close_heap(heap);
    stop_driver();
}

static void without_pages_or_addresses_it_falls_back_to_caching(void **state)
{
    standin_config config = card_of(64 * UF_MIB);
    config.no_vmm = true;
    expect_caching_because(config, "no virtual memory management");
    config = card_of(64 * UF_MIB);
    config.max_reservation = PAGE;
    config.refusal_code = CUDA_ERROR_NOT_SUPPORTED;
    expect_caching_because(config, "cannot reserve");
    (void)state;
}

static void refused_reservations_cost_no_capacity(void **state)
{
    standin_config config = card_of(200 * PAGE);
    config.max_reservation = 40 * PAGE;
    start_driver(config);
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    for (int i = 0; i < 5; i++)
        busy_block(heap, 40 * PAGE, NULL);
    assert_int_equal(stats_of(heap).policy, UF_POLICY_STITCH);
    assert_int_equal(stats_of(heap).live, 200 * PAGE);
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void a_full_card_is_out_of_memory_whatever_the_driver_says(void **state)
{
    static const uint64_t codes[] = {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_INVALID_VALUE, 0};
    for (size_t i = 0; i < UF_COUNT(codes); i++) {
        standin_config config = card_of(64 * UF_MIB);
        config.full_code = codes[i];
        start_driver(config);
        uf_heap *heap = open_gpu(policy_of(state));
        void *block = must_alloc(heap, 20 * UF_MIB, NULL);
        another_process_takes(30 * UF_MIB);
        assert_status(uf_alloc(heap, 20 * UF_MIB, NULL, &block), UF_OUT_OF_MEMORY, "no room");

        /* The other process wins a race: the card looks empty enough, and then is not. */
        standin_fail((standin_failure){.function = "cuMemGetInfo", .nth = 1});
        if (codes[i])
            assert_status(uf_alloc(heap, 20 * UF_MIB, NULL, &block), UF_OUT_OF_MEMORY, "no room");
        standin_fail((standin_failure){0});
        assert_int_equal(standin_usage_get().used_bytes, 20 * UF_MIB);

        another_process_takes(0);
        busy_block(heap, 40 * UF_MIB, NULL);
        close_heap(heap);
        stop_driver();
    }
}

static void memory_that_cannot_be_made_resident_is_an_oom_with_a_report(void **state)
{
    static const uint64_t codes[] = {CUDA_ERROR_NOT_READY, CUDA_ERROR_OUT_OF_MEMORY};
    for (size_t i = 0; i < UF_COUNT(codes); i++) {
        standin_config config = card_of(64 * UF_MIB);
        config.resident = 58 * UF_MIB;
        config.resident_code = codes[i];
        start_driver(config);
        uf_heap *heap = open_gpu(UF_POLICY_STITCH);
        busy_block(heap, 56 * UF_MIB, NULL);
        must_fail_to_alloc(heap, 3 * UF_MIB);
        assert_report_says(heap, "VERDICT  too large", true);
        assert_int_equal(standin_usage_get().used_bytes, 56 * UF_MIB);
        busy_block(heap, 2 * UF_MIB, NULL);

        config.resident = 0;
        standin_config_set(&config);
        busy_block(heap, 6 * UF_MIB, NULL);
        close_heap(heap);
        stop_driver();
    }
    (void)state;
}

static void memory_that_was_not_ready_is_tried_again_on_an_idle_device(void **state)
{
    start_driver(card_of(64 * UF_MIB));
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    standin_fail((standin_failure){"cuMemSetAccess", 1, .code = CUDA_ERROR_NOT_READY});
    busy_block(heap, 64 * UF_MIB, NULL);
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void a_hopeless_request_costs_one_probe(void **state)
{
    standin_config config = card_of(24 * UF_GIB);
    config.no_bytes = true;
    start_driver(config);
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    another_process_takes(4 * UF_GIB);
    uint64_t before = standin_calls("cuMemCreate");
    must_fail_to_alloc(heap, 22 * UF_GIB);
    assert_int_equal(standin_calls("cuMemCreate") - before, 1);
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void memory_is_rdma_capable_where_the_driver_can_map_it(void **state)
{
    enum { NOT_OFFERED, WORKS, CANNOT_BE_MAPPED };
    for (uint64_t rdma = NOT_OFFERED; rdma <= CANNOT_BE_MAPPED; rdma++) {
        standin_config config = card_of(64 * PAGE);
        config.rdma = rdma;
        start_driver(config);
        uf_heap *heap = open_gpu(UF_POLICY_STITCH);
        uint64_t before = standin_usage_get().rdma_handles;
        busy_block(heap, 64 * PAGE, NULL);
        assert_int_equal(standin_usage_get().rdma_handles - before,
                         rdma == WORKS ? standin_usage_get().handles : 0);
        close_heap(heap);
        stop_driver();
    }
    (void)state;
}

static void managed_memory_makes_way_before_a_request_fails(void **state)
{
    standin_config config = card_of(64 * UF_MIB);
    start_driver(config);
    uf_heap *heap = open_gpu(policy_of(state));
    void *block = busy_block(heap, 20 * UF_MIB, NULL);
    config.evictable = 30 * UF_MIB;
    config.taken = 10 * UF_MIB;
    standin_config_set(&config);
    busy_block(heap, 20 * UF_MIB, NULL);
    assert_status(uf_alloc(heap, 20 * UF_MIB, NULL, &block), UF_OUT_OF_MEMORY, "no room");
    assert_int_equal(standin_usage_get().used_bytes, 40 * UF_MIB);
    close_heap(heap);
    stop_driver();
}

static void the_file_cache_costs_an_integrated_gpu_no_capacity(void **state)
{
    standin_config config = card_of(64 * UF_MIB);
    config.integrated = true;
    config.evictable = 60 * UF_MIB;
    start_driver(config);
    uf_heap *heap = open_gpu(policy_of(state));
    assert_int_equal(stats_of(heap).capacity, 64 * UF_MIB);
    busy_block(heap, 40 * UF_MIB, NULL);
    close_heap(heap);
    stop_driver();
}

static void when_another_process_takes_the_rest_it_stitches_what_it_has(void **state)
{
    start_driver(card_of(100 * PAGE));
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    void *pages[8];
    scatter(heap, NULL, pages, 8);
    another_process_takes(92 * PAGE);
    busy_block(heap, 4 * PAGE, NULL);
    assert_int_equal(stats_of(heap).stitches, 1);
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void growing_beside_an_exact_fit_hidden_in_a_crowd_makes_no_empty_call(void **state)
{
    enum { HOLES = 2 * UF_MOST_SORTED, SIZE = 40 * UF_KIB };
    start_driver(card_of(100 * PAGE));
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    void *blocks[HOLES];
    for (size_t i = 0; i < HOLES; i++) {
        blocks[i] = must_alloc(heap, SIZE, NULL);
        must_alloc(heap, PAGE - SIZE, NULL);
    }
    must_alloc(heap, PAGE - SIZE - UF_GRAIN, NULL);
    void *last = must_alloc(heap, SIZE + UF_GRAIN, NULL); /* at the arena's end */
    for (size_t i = 0; i < HOLES - 1; i++)
        assert_ok(uf_free(heap, blocks[i], NULL));
    assert_ok(uf_free(heap, last, NULL));
    assert_ok(uf_free(heap, blocks[HOLES - 1], NULL));
    busy_block(heap, SIZE + UF_GRAIN, NULL);
    assert_int_equal(heap->device->refusals, 0);
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void a_driver_out_of_mappings_gets_the_cached_views_back(void **state)
{
    standin_config config = card_of(64 * PAGE);
    config.max_mappings = 100;
    start_driver(config);
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    void *pages[64];
    scatter(heap, NULL, pages, 64);
    for (uint64_t count = 2; count <= 32; count++)
        assert_ok(uf_free(heap, busy_block(heap, count * PAGE, NULL), NULL));
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void views_stay_within_the_mapping_budget(void **state)
{
    enum { PAGES = 30000, BUDGET = 100000 }; /* six times the arena would be far over */
    static void *pages[PAGES];
    standin_config config = card_of(2 * PAGES * PAGE);
    config.no_bytes = config.frozen = true;
    start_driver(config);
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    assert_ok(uf_capacity_set(heap, PAGES * PAGE));
    scatter(heap, NULL, pages, PAGES);
    for (uint64_t count = PAGES / 3; count <= PAGES / 3 + 9; count++) {
        assert_ok(uf_free(heap, must_alloc(heap, count * PAGE, NULL), NULL));
        assert_true(standin_usage_get().mappings <= BUDGET);
    }
    assert_true(standin_calls("cuMemMap") > BUDGET);

    /* The cache is full. It must also make way for the arena's own handles. */
    assert_ok(uf_capacity_set(heap, UF_AUTO));
    while (stats_of(heap).reserved < 2 * PAGES * PAGE) {
        must_alloc(heap, PAGE / 2, NULL);
        assert_true(standin_usage_get().mappings <= BUDGET);
    }
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void trims_return_exactly_what_they_claim_and_addresses_do_not_creep(void **state)
{
    start_driver(card_of(64 * PAGE));
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    void *blocks[8] = {0};
    uint64_t seed = 6;
    for (int cycle = 0; cycle < 1000; cycle++) {
        for (uint64_t stitches = stats_of(heap).stitches; stats_of(heap).stitches == stitches;) {
            void **block = &blocks[random_below(&seed, UF_COUNT(blocks))];
            uint64_t size = 1 + random_below(&seed, 14 * PAGE);
            assert_ok(uf_free(heap, *block, NULL));
            if (uf_alloc(heap, size, NULL, block) == UF_OK)
                work_on(*block, size, NULL);
        }
        void **block = &blocks[random_below(&seed, UF_COUNT(blocks))];
        assert_ok(uf_free(heap, *block, NULL));
        *block = NULL;
        standin_usage before = standin_usage_get();
        uint64_t released = 0;
        assert_ok(uf_trim(heap, &released));
        assert_int_equal(standin_usage_get().free_bytes[0] - before.free_bytes[0], released);
        assert_int_equal(standin_usage_get().used_bytes, stats_of(heap).reserved);
        assert_in_range(before.reserved_bytes, 64 * PAGE,
                        64 * PAGE * 20); /* bands and view cache */
    }
    for (size_t i = 0; i < UF_COUNT(blocks); i++)
        assert_ok(uf_free(heap, blocks[i], NULL));
    assert_ok(uf_trim(heap, NULL));
    assert_in_range(standin_usage_get().reserved_bytes, 64 * PAGE, 64 * PAGE * 10); /* bands */
    assert_int_equal(standin_usage_get().used_bytes, 0);
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void a_peer_reaches_old_and_new_blocks_and_views(void **state)
{
    standin_config config = card_of(4 * UF_MIB);
    config.devices = 2;
    start_driver(config);
    uf_heap_options options = heap_options(UF_DEVICE_CUDA, policy_of(state), UF_AUTO);
    options.ordinal = 1;
    uf_heap *remote = open_heap(options);
    uf_heap *local = open_gpu(policy_of(state));
    void *pages[64];
    scatter(remote, NULL, pages, 64);
    uint64_t size = policy_of(state) == UF_POLICY_STITCH ? 4 * PAGE : PAGE;
    void *earlier = must_alloc(remote, size, NULL);
    assert_int_equal(standin_usage_get().free_bytes[0], 4 * UF_MIB);
    assert_status(uf_peer_allow(remote, 2), UF_UNAVAILABLE, "no GPU 2");
    assert_ok(uf_peer_allow(remote, 0));
    assert_ok(uf_peer_allow(remote, 0));
    work_on(pages[1], PAGE, NULL); /* on GPU 0 */
    work_on(earlier, size, NULL);
    work_on(must_alloc(remote, size, NULL), size, NULL);
    standin_finish();
    config.no_peers = true;
    standin_config_set(&config);
    assert_status(uf_peer_allow(local, 1), UF_UNAVAILABLE, "GPU 1 cannot reach");
    close_heap(local);
    close_heap(remote);
    stop_driver();
}

/* A GPU's own events and synchronisation know nothing of another GPU's streams. */
static void a_block_may_be_used_and_freed_on_a_peers_stream(void **state)
{
    standin_config config = card_of(12 * UF_MIB);
    config.devices = 2;
    config.frozen = true;
    start_driver(config);
    CUstream on_peer = new_stream();
    uf_heap_options options = heap_options(UF_DEVICE_CUDA, policy_of(state), UF_AUTO);
    options.ordinal = 1;
    uf_heap *heap = open_heap(options);
    assert_ok(uf_peer_allow(heap, 0));
    for (int allocated_there = 0; allocated_there < 2; allocated_there++) {
        void *block = must_alloc(heap, 12 * UF_MIB, allocated_there ? on_peer : NULL);
        assert_ok(uf_free(heap, work_on(block, 12 * UF_MIB, on_peer), on_peer));
        assert_ok(uf_trim(heap, NULL));
        assert_int_equal(stats_of(heap).reserved, 0);
    }
    assert_ok(uf_free(heap, busy_block(heap, 12 * UF_MIB, on_peer), on_peer));
    void *block = must_alloc(heap, 12 * UF_MIB, NULL);
    assert_cuda(standin_fill(1, NULL, block, 12 * UF_MIB, 1));
    close_heap(heap);
    assert_cuda(cuStreamDestroy_v2(on_peer));
    stop_driver();
}

static bool child_is_harmless(uf_heap *heap, void *block)
{
    uint64_t calls = standin_calls(NULL);
    void *fresh;
    char *report;
    uf_heap *own;
    bool refused = uf_alloc(heap, PAGE, NULL, &fresh) == UF_FORKED &&
                   uf_trim(heap, NULL) == UF_FORKED && uf_report(heap, 0, &report) == UF_FORKED &&
                   uf_free(heap, block, NULL) == UF_OK;
    uf_heap_close(heap);
    return refused && uf_heap_open(NULL, &own) == UF_OK && stats_of(own).device == UF_DEVICE_HOST &&
           uf_alloc(own, PAGE, NULL, &fresh) == UF_OK && standin_calls(NULL) == calls;
}

static void a_forked_child_neither_hangs_nor_touches_the_driver(void **state)
{
    start_driver(card_of(64 * PAGE));
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    void *block = busy_block(heap, PAGE, NULL);
    pthread_mutex_lock(&heap->lock); /* as another thread might hold it at the fork */
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(child_is_harmless(heap, block) ? 0 : 1);
    }
    pthread_mutex_unlock(&heap->lock);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(uf_free(heap, block, NULL));
    close_heap(heap);
    stop_driver();
    (void)state;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_cuda_where_it_works_else_host_with_one_line),
        cmocka_unit_test(the_capacity_is_what_is_free_less_headroom),
        cmocka_unit_test(without_pages_or_addresses_it_falls_back_to_caching),
        cmocka_unit_test(refused_reservations_cost_no_capacity),
        UNDER_BOTH(a_full_card_is_out_of_memory_whatever_the_driver_says),
        cmocka_unit_test(memory_that_cannot_be_made_resident_is_an_oom_with_a_report),
        cmocka_unit_test(memory_that_was_not_ready_is_tried_again_on_an_idle_device),
        cmocka_unit_test(a_hopeless_request_costs_one_probe),
        cmocka_unit_test(memory_is_rdma_capable_where_the_driver_can_map_it),
        UNDER_BOTH(managed_memory_makes_way_before_a_request_fails),
        UNDER_BOTH(the_file_cache_costs_an_integrated_gpu_no_capacity),
        cmocka_unit_test(when_another_process_takes_the_rest_it_stitches_what_it_has),
        cmocka_unit_test(growing_beside_an_exact_fit_hidden_in_a_crowd_makes_no_empty_call),
        cmocka_unit_test(a_driver_out_of_mappings_gets_the_cached_views_back),
        cmocka_unit_test(views_stay_within_the_mapping_budget),
        cmocka_unit_test(trims_return_exactly_what_they_claim_and_addresses_do_not_creep),
        UNDER_BOTH(a_peer_reaches_old_and_new_blocks_and_views),
        UNDER_BOTH(a_block_may_be_used_and_freed_on_a_peers_stream),
        cmocka_unit_test(a_forked_child_neither_hangs_nor_touches_the_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
