#include "tools/commands/common/report_flags.h"

#include "tools/cli/output.h"
#include "tools/cli/values.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

const cli_flag cli_report_flags[] = {
    {"top", CLI_INTEGER, "N", "rows in each list of lines; without this, a screenful", .min = 1,
     .max = 1e6},
    {"markdown", CLI_SWITCH, .help = "write Markdown, for a bug report"},
    {"redact", CLI_SWITCH, .help = "write ~ in place of home directories"},
    {0},
};

uf_status cli_report_options(const cli_call *call, uf_report_options *options)
{
    bool markdown = cli_given(call, "markdown");
    if (markdown && cli_wants_json())
        return uf_fail(UF_INVALID, "choose one of --json and --markdown");
    *options = (uf_report_options){.top = cli_integer(call, "top")};
    options->flags = markdown ? UF_REPORT_MARKDOWN : cli_format_flags();
    options->flags |= cli_given(call, "redact") ? UF_REPORT_REDACT : 0;
    return UF_OK;
}

/* Each takes the word off, and the separator beside it, if it is there. */
static bool strip_prefix(char **text, const char *word)
{
    size_t length = strlen(word);
    if (strncasecmp(*text, word, length) != 0)
        return false;
    *text += length + strspn(*text + length, ":= ");
    return true;
}

static bool strip_suffix(char *text, const char *word)
{
    size_t length = strlen(text), tail = strlen(word);
    if (length <= tail || strcasecmp(text + length - tail, word) != 0)
        return false;
    length -= tail;
    text[length - (text[length - 1] == ':' || text[length - 1] == ' ')] = '\0';
    return true;
}

static bool read_count(const char *text, uf_moment_kind kind, uf_moment *moment)
{
    moment->kind = kind;
    return cli_parse_integer(text, &moment->value) == UF_OK && moment->value > 0;
}

static bool read_moment(char *text, uf_moment *moment)
{
    static const struct {
        const char *unit;
        double nanoseconds;
    } units[] = {{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"min", 60e9}, {"h", 3600e9}};
    *moment = (uf_moment){strcasecmp(text, "peak") == 0 ? UF_AT_PEAK : UF_AT_END, 0};
    if (moment->kind == UF_AT_PEAK || strcasecmp(text, "end") == 0 || strcasecmp(text, "now") == 0)
        return true;
    if (strip_prefix(&text, "oom")) {
        moment->kind = UF_AT_OOM;
        return *text == '\0' || read_count(text, UF_AT_OOM, moment);
    }
    for (size_t i = 0; i < UF_COUNT(units); i++) {
        double count;
        if (!strip_suffix(text, units[i].unit))
            continue;
        if (cli_parse_number(text, &count) != UF_OK || count < 0 ||
            count * units[i].nanoseconds >= 0x1p63)
            return false;
        *moment = (uf_moment){UF_AT_TIME, (uint64_t)(count * units[i].nanoseconds + 0.5)};
        return true;
    }
    strip_prefix(&text, "step");
    return read_count(text, strip_suffix(text, "end") ? UF_AT_STEP_END : UF_AT_STEP, moment);
}

uf_status cli_parse_moment(const char *text, uf_moment *moment)
{
    char copy[64];
    if (snprintf(copy, sizeof copy, "%s", text) < (int)sizeof copy && read_moment(copy, moment))
        return UF_OK;
    return uf_fail(UF_INVALID, "'%s' is not a moment. " CLI_MOMENT_HELP, text);
}

void cli_print_report(char *text)
{
    if (cli_wants_json())
        cli_print_json_text(text);
    else
        fputs(text, stdout);
    free(text);
}
