/* Call sites that a caller gives, and reports on programs that look like PyTorch's. */
#include "alloc/heap/journal.h"
#include "tests/support/recordings.h"
#include "tests/support/reports.h"

static uf_heap *open_dry(uint64_t capacity)
{
    return open_heap(heap_options(UF_DEVICE_DRY, UF_POLICY_STITCH, capacity));
}

static uf_callsite backward_of(uf_callsite forward)
{
    uf_callsite site;
    assert_ok(
        uf_callsite_make(&(uf_frame){"CustomBackward", "<autograd>", 0}, 1, forward, NULL, &site));
    return site;
}

static void churn(uf_heap *heap, uint64_t events)
{
    uf_callsite site = forward_line(99);
    for (uint64_t i = 0; i < events / 2; i++)
        assert_ok(uf_free_at(heap, must_alloc_at(heap, 1000, site), UF_OWN_STREAM, 0));
}

static void equal_frames_give_one_call_site_that_owns_its_text(void **state)
{
    (void)state;
    char name[] = "step";
    uf_frame given[2];
    memset(given, 0xAB, sizeof given); /* padding must not tell equal frames apart */
    given[0].function = name, given[0].file = "a.py", given[0].line = 3;
    given[1].function = given[1].file = NULL, given[1].line = 0;
    uf_callsite whole, outer, joined, tagged, none;
    assert_ok(uf_callsite_make(given, 2, 0, NULL, &whole));
    assert_ok(uf_callsite_make(&(uf_frame){"", "", 0}, 1, 0, "ignored", &outer));
    assert_ok(uf_callsite_make(given, 1, outer, NULL, &joined));
    assert_ok(uf_callsite_make(NULL, 0, whole, "workspace", &tagged));
    assert_ok(uf_callsite_make(NULL, 0, 0, NULL, &none));
    assert_int_equal(joined, whole);
    assert_int_not_equal(tagged, whole);
    assert_int_equal(none, 0);

    name[0] = 'X';
    const uf_frame *frames;
    size_t depth;
    assert_ok(uf_callsite_frames(tagged, &frames, &depth));
    assert_int_equal(depth, 2);
    assert_string_equal(frames[0].function, "step");
    assert_int_equal(frames[0].line, 3);
    assert_string_equal(frames[1].file, "");
}

static void a_number_that_is_no_call_site_is_refused(void **state)
{
    (void)state;
    uf_heap *heap = open_dry(UF_AUTO);
    void *block = must_alloc(heap, 1, NULL), *out = block;
    uf_callsite site;
    assert_status(uf_alloc_at(heap, 1, NULL, 123456, &out), UF_INVALID, "no call site");
    assert_null(out);
    assert_status(uf_free_at(heap, block, NULL, UINT64_C(9999) << 32), UF_INVALID, "no call site");
    assert_status(uf_callsite_make(NULL, 0, 123456, NULL, &site), UF_INVALID, "no call site");
    assert_status(uf_callsite_make(NULL, 1, 0, NULL, &site), UF_INVALID, "frames");
    assert_status(uf_callsite_make(&(uf_frame){0}, SIZE_MAX, 0, NULL, &site), UF_INVALID,
                  "at most");
    assert_int_equal(stats_of(heap).live_blocks, 1);
    close_heap(heap);
}

static void call_sites_name_blocks_in_messages_and_recordings(void **state)
{
    (void)state;
    uf_heap_options options = heap_options(UF_DEVICE_DRY, UF_POLICY_STITCH, UF_AUTO);
    uf_recorder *recorder = record_to_file(&options);
    uf_heap *heap = open_heap(options);
    uf_callsite tagged;
    assert_ok(uf_callsite_make(NULL, 0, forward_line(7), "workspace", &tagged));
    assert_ok(uf_tag_set("thread's"));
    void *block = must_alloc_at(heap, 100, tagged);
    must_alloc_at(heap, 200, forward_line(8));
    assert_ok(uf_tag_set(NULL));
    assert_ok(uf_free_at(heap, block, UF_OWN_STREAM, script_line(9, "drop", "b.py")));
    assert_status(uf_free(heap, block, NULL), UF_INVALID, "freed at drop (b.py:10)");
    close_heap(heap);
    assert_ok(uf_recorder_close(recorder));
    assert_string_equal(run_sql("run.db", "SELECT size, tag, file, line FROM allocations "
                                          "JOIN stack_frames USING (stack_id) WHERE depth = 1"),
                        "100|workspace|/work/train.py|7\n200|thread's|/work/train.py|8\n");
}

static void a_call_sites_scope_is_inherited_and_recorded_with_its_module(void **state)
{
    (void)state;
    uf_heap_options options = heap_options(UF_DEVICE_DRY, UF_POLICY_STITCH, UF_AUTO);
    uf_recorder *recorder = record_to_file(&options);
    uf_heap *heap = open_heap(options);
    static const char *const scopes[] = {"layers.12.mlp.up",
                                         "h.3.ln_1",
                                         "layers.7",
                                         "down.0.attentions.1.attn1.to_out.0",
                                         "features.3.0",
                                         "head.dense.1b",
                                         "block 7 / attention / softmax",
                                         "0.5 / x.",
                                         NULL};
    assert_ok(uf_scope_push("thread's"));
    uf_callsite site = forward_line(7);
    for (size_t i = 0; i < UF_COUNT(scopes); i++) {
        assert_ok(uf_callsite_scope(site, scopes[i], &site));
        must_alloc_at(heap, 100, backward_of(site));
    }
    assert_ok(uf_scope_pop());
    assert_int_equal(site, forward_line(7));
    uf_callsite tag, scope, whole;
    assert_ok(uf_callsite_make(NULL, 0, 0, "workspace", &tag));
    assert_ok(uf_callsite_scope(0, "head", &scope));
    assert_ok(uf_callsite_make(NULL, 0, site, "workspace", &whole));
    assert_ok(uf_callsite_scope(whole, "head", &whole));
    assert_int_equal(site | tag | scope, whole);
    static char long_name[4098];
    memset(long_name, 'x', sizeof long_name - 1);
    assert_status(uf_callsite_scope(site, long_name, &site), UF_INVALID, "at most 4096");
    assert_status(uf_callsite_scope(UINT64_C(9999) << 44, "", &site), UF_INVALID, "no call site");
    close_heap(heap);
    assert_ok(uf_recorder_close(recorder));
    assert_string_equal(run_sql("run.db", "SELECT scope, module FROM blocks"),
                        "layers.12.mlp.up|layers.*.mlp\n"
                        "h.3.ln_1|h.*.ln_1\n"
                        "layers.7|layers.*\n"
                        "down.0.attentions.1.attn1.to_out.0|down.*.attentions.*.attn1\n"
                        "features.3.0|features.*.*\n"
                        "head.dense.1b|head.dense.1b\n"
                        "block 7 / attention / softmax|block * / attention\n"
                        "0.5 / x.|*.* / x\n"
                        "thread's|thread's\n");
}

static void a_backward_block_is_a_gradient_of_its_forward_line(void **state)
{
    (void)state;
    uf_heap *heap = open_dry(64 * UF_MIB);
    must_alloc_at(heap, 40 * UF_MIB, backward_of(forward_line(21)));
    must_alloc_at(heap, 10 * UF_MIB, backward_of(0));
    void *block;
    assert_status(uf_alloc_at(heap, 20 * UF_MIB, NULL, backward_of(forward_line(22)), &block),
                  UF_OUT_OF_MEMORY, "");
    json_t *report = report_of(heap, 0);
    assert_text(report, "site", "/work/train.py:22");
    assert_text(report, "role", "gradients");
    assert_text(first_of(report, "holders"), "site", "/work/train.py:21");
    assert_text(first_of(report, "holders"), "role", "gradients");
    assert_text(json_array_get(json_object_get(report, "holders"), 1), "site",
                "autograd CustomBackward");
    json_decref(report);
    assert_report_says(heap, "CustomBackward", true);
    assert_report_says(heap, "torch.cuda.empty_cache()", true);
    assert_report_says(heap, "unfrag plan YOUR COMMAND", true);
    assert_report_says(heap, "unfrag run --spill 1GiB YOUR COMMAND", true);
    close_heap(heap);
}

static void a_request_of_a_private_pool_is_not_told_to_spill(void **state)
{
    (void)state;
    uf_heap *heap = open_dry(64 * UF_MIB);
    must_alloc_at(heap, 50 * UF_MIB, forward_line(21));
    uf_observation failure = UF_OBSERVATION_INIT;
    failure.kind = UF_OBSERVED_OOM;
    failure.pool = 1;
    failure.size = 20 * UF_MIB;
    failure.site = forward_line(22);
    assert_ok(uf_observe(heap, &failure));
    assert_report_says(heap, "unfrag plan", true);
    assert_report_says(heap, "--spill", false);
    close_heap(heap);
}

/* Line 30 makes the loss, and logits of any size that last until the next step. It keeps the latest
 * `window` losses. Line 31 leaks `tensor` bytes a step. */
static json_t *report_after_training(uint64_t step_events, size_t window, uint64_t tensor)
{
    enum { STEPS = 14 };
    uf_heap *heap = open_dry(64 * UF_MIB);
    void *losses[STEPS], *logits = NULL, *block;
    uint64_t seed = 3;
    for (size_t step = 0; step < STEPS; step++) {
        assert_ok(uf_free(heap, logits, NULL));
        logits = must_alloc_at(heap, UF_MIB * (STEPS - step) + random_below(&seed, UF_MIB),
                               forward_line(30));
        losses[step] = must_alloc_at(heap, 4, forward_line(30));
        must_alloc_at(heap, tensor, forward_line(31));
        churn(heap, step_events);
        if (step >= window)
            assert_ok(uf_free(heap, losses[step - window], NULL));
        assert_ok(uf_step(heap));
    }
    assert_status(uf_alloc_at(heap, 30 * UF_MIB, NULL, forward_line(32), &block),
                  tensor ? UF_OUT_OF_MEMORY : UF_OK, "");
    json_t *report = report_of(heap, 0);
    close_heap(heap);
    return report;
}

static const uint64_t step_lengths[] = {10, UF_JOURNAL_EVENTS / 2, UF_JOURNAL_EVENTS * 5 / 4};

static void a_kept_loss_is_a_leak_however_long_a_step_is(void **state)
{
    (void)state;
    for (size_t i = 0; i < UF_COUNT(step_lengths); i++) {
        json_t *report = report_after_training(step_lengths[i], SIZE_MAX, 0);
        assert_int_equal(json_array_size(json_object_get(report, "leaks")), 1);
        assert_text(first_of(report, "leaks"), "site", "/work/train.py:30");
        assert_int_equal(number(first_of(report, "leaks"), "bytes_per_step"), 4);
        json_decref(report);
    }
}

static void a_window_of_losses_is_no_leak_but_a_kept_tensor_is_the_verdict(void **state)
{
    (void)state;
    for (size_t i = 0; i < UF_COUNT(step_lengths); i++) {
        json_t *report = report_after_training(step_lengths[i], 7, 3 * UF_MIB);
        assert_text(report, "verdict", "leak");
        assert_int_equal(json_array_size(json_object_get(report, "leaks")), 1);
        assert_text(first_of(report, "leaks"), "site", "/work/train.py:31");
        assert_int_equal(number(first_of(report, "leaks"), "bytes_per_step"), 3 * UF_MIB);
        assert_text(first_of(report, "fixes"), "cost", "use .item() or .detach().cpu()");
        json_decref(report);
    }
}

static void an_oom_is_kept_however_far_the_journal_moves_on(void **state)
{
    (void)state;
    uf_heap *heap = open_dry(64 * UF_MIB);
    void *old = must_alloc_at(heap, 50 * UF_MIB, forward_line(40));
    churn(heap, UF_JOURNAL_EVENTS);
    must_fail_to_alloc(heap, 20 * UF_MIB);
    assert_ok(uf_free(heap, old, NULL));
    assert_ok(uf_trim(heap, NULL));
    assert_ok(uf_capacity_set(heap, UF_GIB));
    assert_ok(uf_stats_reset_peaks(heap));
    for (int turn = 0; turn < 8; turn++) {
        json_t *report = report_of(heap, 0);
        assert_text(first_of(report, "holders"), "site", "/work/train.py:40");
        assert_int_equal(number(report, "live"), 50 * UF_MIB);
        assert_int_equal(number(report, "capacity"), 64 * UF_MIB);
        assert_text(report, "outcome", turn ? "caught" : "fatal");
        assert_sums_to_capacity(report);
        json_decref(report);
        must_alloc(heap, UF_MIB, NULL);
        churn(heap, UF_JOURNAL_EVENTS / 6);
        assert_ok(uf_step(heap));
    }
    assert_report_says(heap, "recovered from out of memory", true);
    json_t *now = report_of(heap, UF_REPORT_NOW);
    assert_true(number(now, "peak_live") > 50 * UF_MIB);
    json_decref(now);
    close_heap(heap);
}

static void a_recording_tells_a_caught_oom_from_a_fatal_one(void **state)
{
    (void)state;
    static const struct {
        uint64_t allocated; /* afterwards */
        bool steps;
        const char *note, *outcome;
    } runs[] = {
        {0, false, NULL, "fatal"},           {512, false, NULL, "fatal"},
        {2 * UF_MIB, false, NULL, "caught"}, {0, true, NULL, "caught"},
        {0, false, "finished", "caught"},    {2 * UF_MIB, false, "failed", "fatal"},
        {0, true, "failed", "caught"},
    };
    for (size_t i = 0; i < UF_COUNT(runs); i++) {
        uf_heap_options options = heap_options(UF_DEVICE_DRY, UF_POLICY_STITCH, 64 * UF_MIB);
        uf_recorder *recorder = record_to_file(&options);
        uf_heap *heap = open_heap(options);
        must_fail_to_alloc(heap, 100 * UF_MIB);
        must_fail_to_alloc(heap, 80 * UF_MIB);
        must_alloc(heap, runs[i].allocated, NULL);
        assert_true(!runs[i].steps || uf_step(heap) == UF_OK);
        assert_true(!runs[i].note || uf_recorder_note(recorder, "outcome", runs[i].note) == UF_OK);
        close_heap(heap);
        assert_ok(uf_recorder_close(recorder));

        json_t *report = report_of_file("run.db");
        assert_text(first_of(report, "ooms"), "outcome", "caught");
        assert_text(json_array_get(json_object_get(report, "ooms"), 1), "outcome", runs[i].outcome);
        json_decref(report);
        char *text = text_of_file("run.db", 0);
        assert_contains(text, *runs[i].outcome == 'f' ? "unfrag: out of memory" : "and went on");
        uf_text_free(text);
    }
}

static void a_gpu_that_was_barely_touched_comes_last(void **state)
{
    (void)state;
    uf_heap_options options = heap_options(UF_DEVICE_DRY, UF_POLICY_STITCH, UF_AUTO);
    uf_recorder *recorder = record_to_file(&options);
    for (options.ordinal = 0; options.ordinal < 3; options.ordinal++) {
        uf_heap *heap = open_heap(options);
        must_alloc(heap, (1 + 99 * (uint64_t)options.ordinal) * UF_MIB, NULL);
        close_heap(heap);
    }
    assert_ok(uf_recorder_close(recorder));
    char *text = text_of_file("run.db", 0);
    const char *at = strstr(text, "100 MiB in 1 block");
    assert_true(at && (at = strstr(at, "199 MiB in 1 block")) && strstr(at, "1.00 MiB in 1 block"));
    uf_text_free(text);
}

typedef enum { SLIDING_WINDOW, LONGER_BATCHES, CONCATENATION } habit;

static size_t leaks_of(habit what, uint64_t seed)
{
    enum { STEPS = 20, WINDOW = 8 };
    uf_heap *heap = open_dry(UF_AUTO);
    void *kept[WINDOW] = {0};
    for (uint64_t step = 0; step < STEPS; step++) {
        uint64_t batch = UF_MIB * (what == LONGER_BATCHES ? 1 + step : 1 + random_below(&seed, 16));
        assert_ok(uf_free(heap, must_alloc_at(heap, 5 * batch, forward_line(50)), NULL));
        void **slot = &kept[what == SLIDING_WINDOW ? step % WINDOW : 0];
        assert_ok(uf_free(heap, *slot, NULL));
        *slot = must_alloc_at(heap, what == CONCATENATION ? UF_MIB * (1 + step) : batch,
                              forward_line(50));
        assert_ok(uf_step(heap));
    }
    json_t *report = report_of(heap, 0);
    size_t leaks = json_array_size(json_object_get(report, "leaks"));
    json_decref(report);
    close_heap(heap);
    return leaks;
}

static void bytes_that_only_follow_the_batches_are_no_leak(void **state)
{
    (void)state;
    assert_int_equal(leaks_of(LONGER_BATCHES, 1), 0);
    for (uint64_t seed = 1; seed <= 10; seed++) {
        assert_int_equal(leaks_of(SLIDING_WINDOW, seed), 0);
        assert_int_equal(leaks_of(CONCATENATION, seed), 1);
    }
}

static void gathered_results_are_not_cured_by_a_smaller_batch(void **state)
{
    (void)state;
    uf_heap *heap = open_dry(64 * UF_MIB);
    must_alloc_at(heap, 4 * UF_MIB, script_line(5, "_apply", "/torch/nn/modules/module.py"));
    assert_ok(uf_free(heap, must_alloc_at(heap, UF_MIB, forward_line(6)), NULL));
    assert_ok(uf_step(heap));
    uf_callsite gather = script_line(7, "nested_concat", "/env/site-packages/trainer.py");
    must_alloc_at(heap, 40 * UF_MIB, gather);
    void *block;
    assert_status(uf_alloc_at(heap, 30 * UF_MIB, NULL, gather, &block), UF_OUT_OF_MEMORY, "");
    assert_report_says(heap, "half the batch", false);
    assert_report_says(heap, "activations are under 5%", true);
    close_heap(heap);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_frames_give_one_call_site_that_owns_its_text),
        cmocka_unit_test(a_number_that_is_no_call_site_is_refused),
        test_in_folder(call_sites_name_blocks_in_messages_and_recordings),
        test_in_folder(a_call_sites_scope_is_inherited_and_recorded_with_its_module),
        cmocka_unit_test(a_backward_block_is_a_gradient_of_its_forward_line),
        cmocka_unit_test(a_request_of_a_private_pool_is_not_told_to_spill),
        cmocka_unit_test(a_kept_loss_is_a_leak_however_long_a_step_is),
        cmocka_unit_test(a_window_of_losses_is_no_leak_but_a_kept_tensor_is_the_verdict),
        cmocka_unit_test(an_oom_is_kept_however_far_the_journal_moves_on),
        test_in_folder(a_recording_tells_a_caught_oom_from_a_fatal_one),
        test_in_folder(a_gpu_that_was_barely_touched_comes_last),
        cmocka_unit_test(bytes_that_only_follow_the_batches_are_no_leak),
        cmocka_unit_test(gathered_results_are_not_cured_by_a_smaller_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
