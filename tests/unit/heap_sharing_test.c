/* Blocks that another heap maps. Two heaps of one process stand for two processes. */
#include "alloc/heap/sharing.h"
#include "tests/support/gpus.h"
#include "tools/standin/standin.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each word differs, so that a page in the wrong place shows. */
static uint32_t *pattern(uint64_t size, uint64_t seed)
{
    uint32_t *words = malloc(size + sizeof *words);
    for (uint64_t i = 0; i <= size / sizeof *words; i++)
        words[i] = (uint32_t)(i + (seed << 24));
    return words;
}

static void write_bytes(void *block, uint64_t size, uint64_t seed)
{
    uint32_t *words = pattern(size, seed);
    assert_cuda(cuMemcpyHtoD_v2((uintptr_t)block, words, size));
    assert_cuda(cuCtxSynchronize());
    free(words);
}

static void expect_bytes(void *block, uint64_t size, uint64_t seed)
{
    uint32_t *expected = pattern(size, seed), *found = malloc(size);
    assert_cuda(cuMemcpyDtoH_v2(found, (uintptr_t)block, size));
    assert_true(memcmp(found, expected, size) == 0);
    free(found);
    free(expected);
}

static uf_share_token token_of(uf_heap *owner, const void *block)
{
    uf_share_token token;
    assert_ok(uf_share(owner, block, &token));
    return token;
}

static void *open_from(uf_heap *owner, const void *block, uf_heap *receiver)
{
    uf_share_token token = token_of(owner, block);
    void *opened = NULL;
    assert_ok(uf_shared_open(receiver, &token, &opened));
    return opened;
}

static void both_sides_see_the_same_bytes_in_holes_and_in_views(void **state)
{
    enum { BLOCKS = 8 };
    start_driver(card_of(1 << 30));
    uf_heap *owner = open_gpu(UF_POLICY_STITCH), *receiver = open_gpu(UF_POLICY_STITCH);
    void *blocks[BLOCKS] = {0};
    uint64_t seed = 1, views = 0;
    for (uint64_t turn = 1; turn <= 120; turn++) {
        void **block = &blocks[random_below(&seed, BLOCKS)];
        uint64_t size = 1 + random_below(&seed, turn % 4 ? 96 * PAGE : PAGE);
        assert_ok(uf_free(owner, *block, NULL));
        *block = must_alloc(owner, size, NULL);
        views += !!((uf_block *)uf_map_find(&owner->blocks, (uintptr_t)*block)->pointer)->view;
        write_bytes(*block, size, turn);
        void *opened = open_from(owner, *block, receiver);
        expect_bytes(opened, size, turn);
        write_bytes(opened, size, ~turn);
        expect_bytes(*block, size, ~turn);
        assert_ok(uf_heap_check(receiver));
        assert_int_equal(stats_of(receiver).reserved, 0);
        assert_ok(uf_shared_close(receiver, opened));
    }
    assert_in_range(views, 10, 100);
    close_heap(receiver);
    close_heap(owner);
    stop_driver();
    (void)state;
}

static void closing_waits_for_queued_work_but_not_during_a_capture(void **state)
{
    standin_config config = card_of(64 * PAGE);
    config.frozen = true;
    start_driver(config);
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    void *block = must_alloc(heap, 3 * PAGE, NULL);
    uint64_t mappings = standin_usage_get().mappings;
    assert_ok(uf_shared_close(heap, work_on(open_from(heap, block, heap), 3 * PAGE, NULL)));
    assert_int_equal(standin_usage_get().mappings, mappings);

    uf_pool pool;
    void *opened = open_from(heap, block, heap);
    assert_ok(uf_pool_create(heap, &pool));
    assert_ok(uf_pool_begin(heap, pool, NULL));
    uint64_t waits = standin_calls("cuCtxSynchronize");
    assert_ok(uf_shared_close(heap, opened));
    assert_int_equal(standin_calls("cuCtxSynchronize"), waits);
    assert_status(uf_shared_close(heap, opened), UF_INVALID, "is no open shared block");
    assert_ok(uf_pool_end(heap, NULL));
    assert_int_equal(standin_usage_get().mappings, mappings);

    open_from(heap, block, heap); /* closing the heap closes it */
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void a_peer_reaches_what_was_opened_before_it_was_allowed(void **state)
{
    standin_config config = card_of(64 * PAGE);
    config.devices = 2;
    start_driver(config);
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    void *opened = open_from(heap, must_alloc(heap, PAGE, NULL), heap);
    assert_ok(uf_peer_allow(heap, 1));
    assert_cuda(standin_fill(1, NULL, opened, PAGE, 1));
    standin_finish();
    assert_int_equal(standin_violations(), 0);
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void a_token_dies_with_its_block_and_with_its_owner(void **state)
{
    start_driver(card_of(64 * PAGE));
    uf_heap *owner = open_gpu(UF_POLICY_STITCH), *receiver = open_gpu(UF_POLICY_STITCH);
    void *block = must_alloc(owner, PAGE, NULL), *opened;
    uf_share_token token = token_of(owner, block);
    assert_ok(uf_free(owner, block, NULL));
    assert_status(uf_share(owner, block, &token), UF_INVALID, "already freed");
    assert_ptr_equal(must_alloc(owner, PAGE, NULL), block);
    assert_status(uf_shared_open(receiver, &token, &opened), UF_INVALID, "owner has freed it");
    token = token_of(owner, block);
    close_heap(owner);
    assert_status(uf_shared_open(receiver, &token, &opened), UF_UNAVAILABLE, "it has ended");
    close_heap(receiver);
    stop_driver();
    (void)state;
}

static void a_request_without_the_secret_gets_no_answer(void **state)
{
    start_driver(card_of(64 * PAGE));
    uf_heap *heap = open_gpu(UF_POLICY_STITCH);
    void *block = must_alloc(heap, PAGE, NULL);
    uf_share_request request = {token_of(heap, block), 0};
    request.token.secret++;
    struct sockaddr_un name = uf_share_socket_name(request.token.socket);
    int line = socket(AF_UNIX, SOCK_DGRAM, 0);
    assert_int_equal(bind(line, &(struct sockaddr){AF_UNIX, {0}}, sizeof(sa_family_t)), 0);
    assert_int_equal(connect(line, (struct sockaddr *)&name, sizeof name), 0);
    assert_int_equal(send(line, &request, sizeof request, 0), sizeof request);
    assert_int_equal(send(line, "", 0, 0), 0);
    open_from(heap, block, heap); /* requests are served in order */
    assert_int_equal(recv(line, &request, sizeof request, MSG_DONTWAIT), -1);
    close(line);
    close_heap(heap);
    stop_driver();
    (void)state;
}

static void what_cannot_be_shared_says_why(void **state)
{
    start_driver(card_of(64 * PAGE));
    uf_heap_options spilling = heap_options(UF_DEVICE_CUDA, UF_POLICY_STITCH, 0);
    spilling.spill = 64 * PAGE;
    const struct {
        uf_heap_options options;
        const char *reason;
    } cases[] = {{spilling, "spilled"},
                 {heap_options(UF_DEVICE_CUDA, UF_POLICY_CACHING, UF_AUTO), "cuIpcGetMemHandle"},
                 {heap_options(UF_DEVICE_DRY, UF_POLICY_STITCH, UF_AUTO), "not on a GPU"}};
    for (size_t i = 0; i < UF_COUNT(cases); i++) {
        uf_heap *heap = open_heap(cases[i].options);
        uf_share_token token;
        assert_status(uf_share(heap, must_alloc(heap, 1, NULL), &token), UF_UNAVAILABLE,
                      cases[i].reason);
        close_heap(heap);
    }
    stop_driver();
    (void)state;
}

static void a_refusal_at_any_call_leaks_nothing(void **state)
{
    for (uint64_t nth = 1, failed = 1; failed; nth++) {
        start_driver(card_of(64 * PAGE));
        uf_heap *heap = open_gpu(UF_POLICY_STITCH);
        uf_share_token token = token_of(heap, must_alloc(heap, 3 * PAGE, NULL));
        void *opened = NULL;
        standin_fail((standin_failure){.nth = nth});
        if (uf_shared_open(heap, &token, &opened) == UF_OK)
            (void)uf_shared_close(heap, opened);
        failed = standin_failures(NULL);
        standin_fail((standin_failure){0});
        close_heap(heap);
        stop_driver();
    }
    (void)state;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_sides_see_the_same_bytes_in_holes_and_in_views),
        cmocka_unit_test(closing_waits_for_queued_work_but_not_during_a_capture),
        cmocka_unit_test(a_peer_reaches_what_was_opened_before_it_was_allowed),
        cmocka_unit_test(a_token_dies_with_its_block_and_with_its_owner),
        cmocka_unit_test(a_request_without_the_secret_gets_no_answer),
        cmocka_unit_test(what_cannot_be_shared_says_why),
        cmocka_unit_test(a_refusal_at_any_call_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
