#include "tools/commands/plan/answer.h"

#include "alloc/base/error.h"
#include "alloc/history/plan.h"
#include "alloc/history/scan.h"
#include "alloc/replay/expandable.h"
#include "alloc/report/report.h"
#include "tools/cli/output.h"
#include "tools/commands/plan/scratch.h"
#include "tools/import/input.h"
#include "tools/replay/all_devices.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

/* How far plans have been from real cards: live bytes, and reserved ones. */
#define LIVE_MARGIN 1.01
#define RESERVED_MARGIN 1.03

/* Cards of one class get the same attention kernels and cuBLAS workspaces from PyTorch. */
static int class_of(const tr_card *card)
{
    return (card->capability >= 80) + (card->capability >= 90) + (card->capability >= 100);
}

plan_verdict plan_judge(const plan_answer *answer, plan_allocator allocator, uint64_t memory)
{
    uint64_t need = answer->needs[allocator];
    if ((double)need * RESERVED_MARGIN <= (double)memory)
        return PLAN_FITS;
    bool too_large = (double)answer->peak_live > (double)memory * LIVE_MARGIN ||
                     (double)need > (double)memory * RESERVED_MARGIN;
    return too_large ? PLAN_NO : PLAN_TOO_CLOSE;
}

static uf_status replay(const uf_history *history, replay_setup setup, replay_device *total,
                        char **report)
{
    replay_run run;
    setup.max_split_size = UF_AUTO;
    setup.report_flags = cli_format_flags();
    uf_status status = replay_all_devices(history, &setup, &run);
    *total = replay_total(&run);
    if (status == UF_OK && report && total->report && !(*report = strdup(total->report)))
        status = uf_fail_host_memory();
    replay_run_destroy(&run);
    return status;
}

static uf_status find_expandable_need(const uf_history *history, plan_answer *answer)
{
    uf_demand demand;
    UF_TRY(uf_demand_init(&demand, false));
    uf_status status = uf_demand_load(&demand, history, answer->device, UF_UNKNOWN);
    if (status == UF_OK)
        status = uf_expandable_smallest(&demand, &answer->needs[PLAN_EXPANDABLE]);
    uf_demand_destroy(&demand);
    return status;
}

/* On a card that can fill, PyTorch gives back its cache, which may else grow without end. A job
 * with no limit, or that is over it, gets the usual card or as much as it needs. */
static uf_status bound_reserved(const uf_history *history, plan_answer *answer)
{
    const tr_card *usual;
    UF_TRY(tr_card_find(PLAN_USUAL_CARD, &usual));
    uint64_t room = answer->limit;
    if (room == UF_AUTO || !answer->fits)
        room = uf_max(usual->memory - usual->context, answer->needs[PLAN_DEFAULT]);
    if (answer->peak_reserved <= room)
        return UF_OK;
    replay_device bounded;
    UF_TRY(replay(history, (replay_setup){UF_POLICY_CACHING, .capacity = room}, &bounded, NULL));
    answer->peak_reserved =
        bounded.tried.result.fits ? bounded.tried.result.stats.peak_reserved : room;
    return UF_OK;
}

static uf_status find_needs(const uf_history *history, plan_answer *answer)
{
    replay_device usual, stitched, limited;
    replay_setup setup = {UF_POLICY_CACHING, UF_AUTO, .find_smallest = true};
    UF_TRY(replay(history, setup, &usual, NULL));
    setup.policy = UF_POLICY_STITCH;
    UF_TRY(replay(history, setup, &stitched, NULL));
    /* The script may have chosen another allocator for itself. */
    if (history->devices.items[answer->device].facts.placer != UF_PLACED_BY_PYTORCH)
        answer->peak_reserved = usual.tried.result.stats.peak_reserved;
    /* A replay may break ties otherwise, but what PyTorch itself reserved is enough. */
    bool is_enough = answer->peak_reserved <= answer->limit;
    setup = (replay_setup){UF_POLICY_CACHING, .capacity = is_enough ? UF_AUTO : answer->limit,
                           .card = answer->card.name};
    UF_TRY(replay(history, setup, &limited, &answer->failure));

    UF_TRY(find_expandable_need(history, answer));
    answer->needs[PLAN_DEFAULT] = uf_min(usual.tried.smallest_device, answer->peak_reserved);
    answer->needs[PLAN_UNFRAG] = stitched.tried.smallest_device;
    answer->fits = limited.tried.result.fits;
    answer->steps = usual.steps;
    answer->partial = usual.lower_bound;
    UF_TRY(bound_reserved(history, answer));
    for (int i = 0; i < TR_CARDS; i++)
        for (plan_allocator it = 0; it < PLAN_ALLOCATORS; it++)
            if (class_of(&tr_cards[i]) == class_of(&answer->card))
                answer->cards[i][it] =
                    plan_judge(answer, it, tr_cards[i].memory - tr_cards[i].context);
    return UF_OK;
}

static uint64_t number_in(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

/* Takes the recording's fullest device, if that beats the answer's. */
static uf_status consider(const char *path, plan_answer *answer)
{
    uf_history *history;
    char *text = NULL;
    UF_TRY(input_open(path, &history));
    uf_report_options options = {.flags = UF_REPORT_JSON, .at = {UF_AT_PEAK, 0}};
    uf_status status = uf_report_history(history, &options, &text);
    uf_history_close(history);
    UF_TRY(status);
    json_t *report = json_loads(text, 0, NULL), *devices = json_object_get(report, "devices");
    free(text);
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        if (number_in(device, "peak_live") <= answer->peak_live)
            continue;
        answer->peak_live = number_in(device, "peak_live");
        answer->peak_reserved = number_in(device, "peak_reserved");
        answer->device = (uint8_t)i;
        json_decref(answer->peak);
        answer->peak = json_incref(json_object_get(device, "at"));
        snprintf(answer->recording.text, sizeof answer->recording.text, "%s", path);
    }
    json_decref(report);
    return report ? UF_OK : uf_fail_host_memory();
}

/* A command may start several processes that use the card. The fullest one is the job. */
static uf_status choose_recording(const char *scratch, plan_answer *answer)
{
    uf_text pattern = {0};
    for (const char *at = scratch; *at; at++)
        uf_text_add(&pattern, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    uf_text_add(&pattern, "/runs/*/*.db");
    glob_t found = {0};
    uf_status status = pattern.failed ? uf_fail_host_memory() : UF_OK;
    if (status == UF_OK && glob(pattern.bytes, 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc && status == UF_OK; i++)
            status = consider(found.gl_pathv[i], answer);
    globfree(&found);
    free(pattern.bytes);
    if (status == UF_OK && !answer->peak)
        return uf_fail(UF_INVALID,
                       "the command put no PyTorch tensor on a GPU, so there is no plan");
    return status;
}

uf_status plan_answer_find(const plan_rehearsal *rehearsal, uint64_t limit, plan_answer *out)
{
    *out = (plan_answer){.card = rehearsal->card, .limit = limit};
    UF_TRY(plan_rehearse(rehearsal));
    UF_TRY(choose_recording(rehearsal->scratch, out));
    uf_path folder = out->recording;
    *strrchr(folder.text, '/') = '\0';
    out->findings = json_load_file(plan_path(folder.text, "saw.json").text, 0, NULL);
    if (!out->findings)
        return uf_fail(UF_IO, "the process that used the GPU was killed, so there is no plan");
    uf_history *history;
    UF_TRY(input_open(out->recording.text, &history));
    uf_status status = find_needs(history, out);
    uf_history_close(history);
    return status;
}

void plan_answer_destroy(plan_answer *answer)
{
    free(answer->failure);
    json_decref(answer->peak);
    json_decref(answer->findings);
    *answer = (plan_answer){0};
}

/* 0 unless a step follows the last OOM. In a job with no steps, an allocation will do. */
static uf_status count_caught(const char *recording, bool has_steps, uint64_t *caught)
{
    uf_history *history;
    UF_TRY(input_open(recording, &history));
    size_t ooms = history->ooms.count;
    uf_scan scan =
        uf_scan_begin(history, ooms ? history->ooms.items[ooms - 1].position : 0, UF_UNKNOWN);
    const uf_event *event = uf_scan_next(&scan);
    while (event && event->kind != (has_steps ? UF_EVENT_STEP : UF_EVENT_ALLOC))
        event = uf_scan_next(&scan);
    *caught = event ? ooms : 0;
    uf_status status = uf_scan_end(&scan);
    uf_history_close(history);
    return status;
}

/* Gives the answer the report on the first OOM of `filled`, with the answer's peak as its need. */
static uf_status take_report(const plan_answer *filled, plan_answer *answer)
{
    uf_plan plan = UF_PLAN_INIT;
    plan.peak_live = answer->peak_live;
    plan.fits_stitched = answer->needs[PLAN_UNFRAG] <= answer->limit;
    uf_history *history;
    UF_TRY(input_open(filled->recording.text, &history));
    free(history->path); /* it goes with the scratch folder, so the report must not offer it */
    history->path = NULL;
    uf_history_device *device = &history->devices.items[filled->device];
    snprintf(device->facts.name, sizeof device->facts.name, "%s", answer->card.name);
    /* The job has the card to itself, so its context must not be taken for another process. */
    device->facts.total = UF_UNKNOWN;
    device->facts.capacity = answer->limit;
    uf_report_options options = {.flags = cli_format_flags(), .at = {UF_AT_OOM, 1}};
    char *report = NULL;
    uf_status status = uf_plan_copy(&plan, &device->plan);
    if (status == UF_OK)
        status = uf_report_moment(history, filled->device, &options, &report);
    uf_history_close(history);
    UF_TRY(status);
    free(answer->failure);
    answer->failure = report;
    return UF_OK;
}

uf_status plan_answer_try_filling(const plan_rehearsal *rehearsal, plan_answer *answer)
{
    plan_rehearsal filling = *rehearsal;
    plan_answer other;
    filling.fills = true;
    cli_notice("it does not fit: running it again, on a card that fills");
    uf_status status = plan_answer_find(&filling, UF_AUTO, &other);
    if (status == UF_OK)
        status = count_caught(other.recording.text, answer->steps > 0, &other.caught_ooms);
    if (status == UF_OK && other.caught_ooms) {
        plan_answer first = *answer;
        *answer = other;
        other = first;
        answer->limit = first.limit;
        memcpy(answer->needs, first.needs, sizeof first.needs);
        memcpy(answer->cards, first.cards, sizeof first.cards);
    } else if (!plan_interruption() && choose_recording(filling.scratch, &other) == UF_OK) {
        (void)take_report(&other, answer); /* where it fails, the replay's report stands */
    }
    plan_answer_destroy(&other);
    return plan_interruption() ? status : UF_OK;
}

uf_status plan_answer_add_classes(const plan_rehearsal *rehearsal, plan_answer *answer)
{
    /* From the largest down, so that a script that checks the card's size is content. */
    for (int i = TR_CARDS; i-- > 0;) {
        if (answer->cards[i][PLAN_DEFAULT] != PLAN_NOT_RUN)
            continue;
        plan_rehearsal next = *rehearsal;
        plan_answer other;
        next.card = tr_cards[i];
        cli_notice("running it again, as on the %s", next.card.name);
        uf_status status = plan_answer_find(&next, UF_AUTO, &other);
        for (int k = 0; k <= i; k++)
            for (plan_allocator it = 0; it < PLAN_ALLOCATORS; it++)
                if (class_of(&tr_cards[k]) == class_of(&next.card))
                    answer->cards[k][it] = status == UF_OK ? other.cards[k][it] : PLAN_SCRIPT_FAILS;
        plan_answer_destroy(&other);
        if (status != UF_OK && status != UF_IO)
            return status;
    }
    return UF_OK;
}
