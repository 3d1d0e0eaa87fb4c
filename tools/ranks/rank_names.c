#include "tools/ranks/rank_names.h"

#include "alloc/base/saturating.h"
#include "alloc/base/utf8.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { WIDEST_NAME = 20 };

void rank_set_add(rank_set *set, uint64_t number)
{
    set->count++;
    if (set->runs && set->last[set->runs - 1] + 1 == number) {
        set->last[set->runs - 1] = number;
    } else if (set->runs < RANK_RUNS_NAMED) {
        set->first[set->runs] = set->last[set->runs] = number;
        set->runs++;
    } else {
        set->unnamed++;
    }
}

void rank_set_name(uf_text *text, const char *word, const rank_set *set)
{
    uf_text_add(text, "%s%s", word, UF_PLURAL(set->count));
    for (size_t i = 0; i < set->runs; i++) {
        const char *before = i == 0 ? " " : i + 1 == set->runs && !set->unnamed ? " and " : ", ";
        uf_text_add(text, "%s%" PRIu64, before, set->first[i]);
        if (set->last[i] > set->first[i])
            uf_text_add(text, "-%" PRIu64, set->last[i]);
    }
    if (set->unnamed)
        uf_text_add(text, " and %s more", UF_NUMBER(set->unnamed));
}

uf_brief rank_short_name(const char *name, bool is_host)
{
    bool is_address = name[strspn(name, "0123456789.")] == '\0';
    size_t length = is_host && !is_address ? strcspn(name, ".") : strlen(name);
    size_t skipped = length > WIDEST_NAME ? length - WIDEST_NAME + 3 : 0;
    while (skipped && uf_utf8_continues(name[skipped]))
        skipped++;
    uf_brief brief;
    snprintf(brief.text, sizeof brief.text, "%s%.*s", skipped ? "..." : "", (int)(length - skipped),
             name + skipped);
    return brief;
}

rank_fate rank_fate_of(const rank_figures *r)
{
    rank_fate fate = {""};
    uint64_t survived = uf_minus(rank_ooms(r), r->failure.device != NULL);
    int length = snprintf(fate.text, sizeof fate.text, "%s",
                          r->failure.device ? "out of memory"
                          : r->crashed      ? "failed"
                          : r->running      ? "running"
                          : r->cut_short    ? "cut short"
                                            : "");
    if (survived)
        snprintf(fate.text + length, sizeof fate.text - (size_t)length,
                 "%s%" PRIu64 " OOM%s survived", length ? ", " : "", survived, UF_PLURAL(survived));
    return fate;
}
