/* What a program says of itself at an OOM, kept for the heap's report and as a note in its
 * recording. The note names its OOM by the figures, which no thinning changes. */
#include "alloc/heap/heap.h"

#include "alloc/base/format/json.h"
#include "alloc/device/host_memory.h"
#include "alloc/record/recorder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A recording keeps the notes of the OOMs that a report examines: the first few and the last. */
enum { FIRST_KEPT = 4, LAST_KEPT = 12, LONGEST_DESCRIPTION = 1 << 14 };

static uf_status keep_note(uf_heap *heap, json_t *program)
{
    const uf_crisis *crisis = &heap->crisis;
    if (crisis->request.kind != UF_EVENT_OOM)
        return uf_fail(UF_INVALID, "uf_oom_describe: no allocation has just failed");
    json_t *object = json_pack("{si so so so sO}", "device", heap->facts.ordinal, "step",
                               uf_json_number(crisis->request.step), "request",
                               uf_json_number(crisis->request.size), "live",
                               uf_json_number(crisis->facts.live), "program", program);
    char *note = object ? json_dumps(object, JSON_COMPACT) : NULL;
    json_decref(object);
    if (!note)
        return uf_fail_host_memory();
    free(heap->oom_note);
    heap->oom_note = note;

    uint64_t number = heap->oom_notes++;
    char key[64];
    snprintf(key, sizeof key, UF_OOM_NOTE "%d.%" PRIu64, heap->facts.ordinal,
             number < FIRST_KEPT ? number : FIRST_KEPT + (number - FIRST_KEPT) % LAST_KEPT);
    if (heap->journal.recorder) /* one that has stopped has said so, and the heap has its copy */
        (void)uf_recorder_note(heap->journal.recorder, key, note);
    return UF_OK;
}

uf_status uf_oom_describe(uf_heap *heap, const char *json)
{
    if (!heap || !json)
        return uf_fail(UF_INVALID, "uf_oom_describe: %s is NULL", heap ? "json" : "heap");
    if (strlen(json) > LONGEST_DESCRIPTION)
        return uf_fail(UF_INVALID, "uf_oom_describe: it takes at most %d bytes",
                       LONGEST_DESCRIPTION);
    json_t *program = json_loads(json, 0, NULL);
    /* A report may be made on another machine. Without the figure, its advice has no such bound. */
    if (!json_object_get(program, "host_bytes"))
        (void)json_object_set_new(program, "host_bytes",
                                  uf_json_number(uf_host_memory_read("").total));
    uf_status status = json_is_object(program)
                           ? uf_heap_lock(heap)
                           : uf_fail(UF_INVALID, "uf_oom_describe: the text is no JSON object");
    if (status == UF_OK)
        status = uf_heap_unlock(heap, keep_note(heap, program));
    json_decref(program);
    return status;
}
