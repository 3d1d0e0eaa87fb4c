#include "tools/commands/plan/largest.h"

#include "alloc/base/text.h"
#include "tools/cli/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOST_VALUE 1000000000

/* After this many tries along the line through the known needs, every second one bisects. */
enum { TRUSTED_TRIES = 5 };

typedef struct {
    uint64_t value, need;
} tried_value;

uf_status plan_read_range(const char *text, plan_range *out)
{
    char *end;
    *out = (plan_range){strtoull(text, &end, 10), 0};
    if (*end == ':')
        out->high = strtoull(end + 1, &end, 10);
    if (*end || out->low < 1 || out->low > out->high || out->high > MOST_VALUE)
        return uf_fail(UF_INVALID, "--largest takes two whole numbers from 1 up, as in 1:64");
    return UF_OK;
}

static uf_status fill_word(const char *word, uint64_t value, char **out)
{
    uf_text text = {0};
    for (const char *gap; (gap = strstr(word, "{}")); word = gap + 2)
        uf_text_add(&text, "%.*s%" PRIu64, (int)(gap - word), word, value);
    uf_text_add(&text, "%s", word);
    return uf_text_finish(&text, out);
}

static uf_status try_value(plan_rehearsal rehearsal, uint64_t limit, uint64_t value,
                           plan_answer *out)
{
    size_t count = 0;
    while (rehearsal.command[count])
        count++;
    char **words = (char **)calloc(count + 1, sizeof *words);
    uf_status status = words ? UF_OK : uf_fail_host_memory();
    for (size_t i = 0; i < count && status == UF_OK; i++)
        status = fill_word(rehearsal.command[i], value, &words[i]);
    rehearsal.command = words;
    *out = (plan_answer){0};
    if (status == UF_OK)
        status = plan_answer_find(&rehearsal, limit, out);
    for (size_t i = 0; words && i < count; i++)
        free(words[i]);
    free((void *)words);
    if (status != UF_OK) {
        uf_message why = uf_error_copy();
        return uf_fail(status, "with %" PRIu64 ": %s", value, why.text);
    }
    cli_notice("%" PRIu64 " needs %s: it %s", value, UF_SIZE(out->needs[PLAN_DEFAULT]),
               out->fits ? "fits" : "does not fit");
    return UF_OK;
}

/* Memory mostly grows in a line with a batch's size, so this takes few of these slow tries. */
static uint64_t next_value(tried_value fits, tried_value fails, uint64_t limit, bool bisect)
{
    double share = 0.5;
    if (!bisect && fits.need < limit && limit < fails.need)
        share = (double)(limit - fits.need) / (double)(fails.need - fits.need);
    return fits.value + uf_max(1, (uint64_t)(share * (double)(fails.value - fits.value)));
}

uf_status plan_find_largest(const plan_rehearsal *rehearsal, uint64_t limit, plan_range values,
                            uint64_t *largest, plan_answer *out)
{
    *largest = 0;
    UF_TRY(try_value(*rehearsal, limit, values.low, out));
    if (!out->fits)
        return UF_OK;
    tried_value fits = {values.low, out->needs[PLAN_DEFAULT]}, fails = {values.high + 1, 0};
    for (int tries = 0; fails.value - fits.value > 1; tries++) {
        bool bisect = tries >= TRUSTED_TRIES && tries % 2;
        uint64_t value = tries ? next_value(fits, fails, limit, bisect) : values.high;
        plan_answer answer;
        uf_status status = try_value(*rehearsal, limit, value, &answer);
        *(answer.fits ? &fits : &fails) = (tried_value){value, answer.needs[PLAN_DEFAULT]};
        if (status == UF_OK && answer.fits) {
            plan_answer_destroy(out);
            *out = answer;
        } else {
            plan_answer_destroy(&answer);
        }
        UF_TRY(status);
    }
    *largest = fits.value;
    return UF_OK;
}
