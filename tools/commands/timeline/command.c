#include "tools/cli/output.h"
#include "tools/cli/values.h"
#include "tools/commands/common/file_or_ranks.h"
#include "tools/commands/common/output_guard.h"
#include "tools/commands/timeline/earlier_picture.h"
#include "tools/commands/timeline/follow.h"
#include "tools/commands/timeline/output_file.h"
#include "tools/export/export.h"
#include "tools/import/input.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { HTML, TEXT, SVG, PERFETTO, SNAPSHOT, CSV, FORMATS, DEFAULT_COLUMNS = 80 };

static const char *const format_names[] = {"html",     "text", "svg", "perfetto",
                                           "snapshot", "csv",  NULL};

static const struct {
    const char *endings[2]; /* the first is the default */
    uf_status (*write)(const timeline *t, timeline_output *out);
    /* NULL for an export of events, as against a picture. */
    uf_status (*write_job)(const timeline_job *job, timeline_output *out);
} formats[FORMATS] = {
    [HTML] = {{".html", ".htm"}, timeline_write_page, timeline_write_job_page},
    [TEXT] = {{".txt", ".text"}, timeline_write_text, timeline_write_job_text},
    [SVG] = {{".svg"}, timeline_write_svg, timeline_write_job_svg},
    [PERFETTO] = {{".json"}, timeline_write_perfetto, NULL},
    [SNAPSHOT] = {{".pickle", ".pkl"}, timeline_write_snapshot, NULL},
    [CSV] = {{".csv"}, timeline_write_csv, NULL},
};

static bool is_picture(size_t format)
{
    return formats[format].write_job != NULL;
}

typedef struct {
    size_t format;
    char path[PATH_MAX]; /* "": after the input */
    timeline_choice choice;
} order;

static void strip_gz(char *name)
{
    if (output_file_has_ending(name, ".gz"))
        name[strlen(name) - strlen(".gz")] = '\0';
}

/* FORMATS if the name does not say. */
static size_t format_of(const char *path)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s", path);
    strip_gz(name);
    for (size_t format = 0; format < FORMATS; format++)
        for (size_t i = 0; i < 2 && formats[format].endings[i]; i++)
            if (output_file_has_ending(name, formats[format].endings[i]))
                return format;
    return FORMATS;
}

static void name_after(const cli_subject *subject, order *o)
{
    const char *slash = strrchr(subject->path, '/');
    char stem[NAME_MAX + 1];
    snprintf(stem, sizeof stem, "%s",
             subject->all_ranks ? subject->folder.name
             : slash            ? slash + 1
                                : subject->path);
    strip_gz(stem);
    char *dot = strrchr(stem, '.');
    if (dot && dot > stem && (!subject->all_ranks || strcmp(dot, ".db") == 0))
        *dot = '\0';
    snprintf(o->path, sizeof o->path, "%s%s", stem, formats[o->format].endings[0]);
}

static uf_status read_output(const cli_call *call, order *o)
{
    bool follows = cli_given(call, "follow");
    const char *path = follows && !cli_given(call, "output") ? "-" : cli_text(call, "output");
    o->format = cli_given(call, "format") ? cli_choice(call, "format")
                : !path                   ? HTML
                : strcmp(path, "-") == 0  ? TEXT
                                          : format_of(path);
    if (follows && (o->format != TEXT || !path || strcmp(path, "-") != 0 || cli_wants_json()))
        return uf_fail(UF_INVALID, "--follow draws text on standard output, so it takes no other "
                                   "--format, no -o and no --json");
    if (o->format == FORMATS)
        return uf_fail(UF_INVALID,
                       "cannot tell a format from the name %s: end it in .html, .txt, .svg, .json, "
                       ".pickle or .csv, or give --format",
                       path);
    if (snprintf(o->path, sizeof o->path, "%s",
                 path                ? path
                 : o->format == TEXT ? "-"
                                     : "") >= (int)sizeof o->path)
        return uf_fail(UF_INVALID, "the output's name is too long");
    if (cli_given(call, "compare") && !is_picture(o->format))
        return uf_fail(UF_INVALID, "--compare is for html, text and svg; to export a replay, first "
                                   "keep it with unfrag replay --record");
    return cli_wants_json() && strcmp(o->path, "-") == 0
               ? uf_fail(UF_INVALID, "--json needs standard output, so give -o FILE")
               : UF_OK;
}

static uf_status read_steps(const char *text, timeline_choice *choice)
{
    char first[64];
    bool sound = snprintf(first, sizeof first, "%s", text) < (int)sizeof first;
    char *colon = strchr(first, ':'), *last = colon ? colon + 1 : first;
    if (colon)
        *colon = '\0';
    choice->first_step = 1;
    sound = sound && (!*first || cli_parse_integer(first, &choice->first_step) == UF_OK) &&
            (!*last || cli_parse_integer(last, &choice->last_step) == UF_OK);
    if (sound && choice->first_step > 0 && choice->first_step <= choice->last_step)
        return UF_OK;
    return uf_fail(UF_INVALID,
                   "--steps: '%s' is not a range of steps. They count from 1: write "
                   "40:42, 40, 40: or :42",
                   text);
}

static uf_status read_order(const cli_call *call, order *o)
{
    UF_TRY(read_output(call, o));
    o->choice = (timeline_choice){
        .last_step = UF_UNKNOWN,
        .place = o->format != CSV && o->format != PERFETTO,
        .needs_addresses = o->format == SNAPSHOT,
        .compare = cli_given(call, "compare"),
        .gpu = cli_given(call, "gpu") ? cli_integer(call, "gpu") : UF_UNKNOWN,
        .report = {.flags = cli_given(call, "redact") ? UF_REPORT_REDACT : 0,
                   .memory = cli_size(call, "memory")},
    };
    if (cli_given(call, "steps"))
        UF_TRY(read_steps(cli_text(call, "steps"), &o->choice));
    return UF_OK;
}

static size_t terminal_columns(const FILE *file)
{
    struct winsize size;
    const char *columns = getenv("COLUMNS");
    uint64_t asked;
    if (columns && cli_parse_integer(columns, &asked) == UF_OK && asked)
        return asked;
    bool known = file == stdout && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col;
    return known ? size.ws_col : DEFAULT_COLUMNS;
}

static uf_status draw(const cli_subject *subject, const order *o, timeline_output *out)
{
    for (size_t i = 0; subject->all_ranks && i < subject->folder.ranks.count; i++)
        out->running |= subject->folder.ranks.items[i].running;
    if (subject->all_ranks)
        return formats[o->format].write_job(
            &(timeline_job){&subject->comparison, &subject->remarks, o->choice}, out);
    timeline t;
    cli_progress("reading %s", subject->path);
    uf_status status = timeline_open(&t, subject->path, &o->choice);
    cli_progress_clear();
    if (status == UF_OK)
        status = formats[o->format].write(&t, out);
    for (size_t i = 0; status == UF_OK && i < t.runs[0].findings.devices.count; i++)
        out->omits |= timeline_omission(&t.runs[0], i) != NULL;
    out->running = status == UF_OK && t.runs[0].history->running;
    timeline_close(&t);
    return status;
}

static uf_status check_ranks(const cli_call *call, cli_subject *subject, const order *o)
{
    const char *lone = o->choice.compare        ? "--compare"
                       : cli_given(call, "gpu") ? "--gpu"
                       : is_picture(o->format)  ? NULL
                                                : "this format";
    subject->all_ranks &= subject->folder.ranks.count > 1 || !lone;
    if (subject->all_ranks && lone)
        return uf_fail(UF_INVALID,
                       "%s takes one rank at a time: add --rank %" PRIu64 ", or another (%s)", lone,
                       subject->comparison.chosen->number, subject->remarks.summary.bytes);
    return UF_OK;
}

static uf_status guard_inputs(const cli_subject *subject, const char *output)
{
    const ranks_folder *folder = &subject->folder;
    for (size_t i = 0; i < folder->ranks.count; i++)
        UF_TRY(cli_guard_input(output, folder->ranks.items[i].path));
    for (size_t i = 0; i < folder->left_out.count; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder->path, folder->left_out.items[i].name);
        UF_TRY(cli_guard_input(output, path));
    }
    return cli_guard_output(output, &subject->path, 1);
}

static uf_status write_timeline(const cli_call *call, cli_subject *subject, order o)
{
    UF_TRY(check_ranks(call, subject, &o));
    if (!*o.path)
        name_after(subject, &o);
    if (strcmp(o.path, "-") != 0)
        UF_TRY(guard_inputs(subject, o.path));
    /* A picture is made again and again. An export may be someone's only copy of a run. */
    bool replace = cli_given(call, "force") || (is_picture(o.format) && is_earlier_picture(o.path));
    output_file to;
    UF_TRY(output_file_open(&to, o.path, replace));
    timeline_output out = {to.file, terminal_columns(to.file),
                           .color = to.file == stdout && cli_has_color(stdout)};
    UF_TRY(output_file_close(&to, draw(subject, &o, &out)));
    if (out.omits && !is_picture(o.format))
        cli_notice("the recording reached its size limit, so this lacks most events of some steps; "
                   "unfrag report says which");
    if (cli_wants_json())
        return cli_print_json(json_pack("{so ss sb}", "output", uf_json_string(o.path), "format",
                                        format_names[o.format], "summarised", out.summarised));
    if (out.summarised)
        cli_notice("the run is long, so the page summarises all but the peak and the OOMs; "
                   "--steps A:B gives any part in full");
    if (strcmp(o.path, "-") == 0)
        return UF_OK;
    bool opened = o.format == HTML && !cli_given(call, "no-open") && output_file_browse(&to);
    cli_notice("wrote %s%s", o.path, opened ? ", and opened it" : "");
    return UF_OK;
}

static uf_status draw_afresh(const void *context, timeline_output *out)
{
    const cli_call *call = context;
    order o;
    UF_TRY(read_order(call, &o));
    out->columns = terminal_columns(stdout);
    out->color = cli_has_color(stdout);
    cli_subject subject;
    uf_status status = cli_subject_open(call, &subject);
    if (status == UF_OK)
        status = check_ranks(call, &subject, &o);
    if (status == UF_OK)
        status = draw(&subject, &o, out);
    cli_subject_close(&subject);
    return status;
}

static uf_status make_timeline(const cli_call *call)
{
    if (cli_given(call, "follow"))
        return follow_job(draw_afresh, call);
    order o;
    UF_TRY(read_order(call, &o));
    cli_subject subject;
    uf_status status = cli_subject_open(call, &subject);
    if (status == UF_OK)
        status = write_timeline(call, &subject, o);
    cli_subject_close(&subject);
    return status;
}

static int run(const cli_call *call)
{
    input_set_encoding(cli_text(call, "encoding"));
    return cli_exit_code(make_timeline(call));
}

static const cli_flag what[] = {
    {"compare", CLI_SWITCH,
     .help = "also replay under the other allocator, unfrag's or PyTorch's, and show both on one "
             "scale"},
    {"steps", CLI_TEXT, "A:B",
     .help = "only steps A to B, with every event; either end may be open"},
    CLI_RANK_FLAG,
    {"gpu", CLI_INTEGER, "N", "only this GPU", .max = 1e6},
    {"memory", CLI_SIZE, "SIZE", "the size of the card, which a snapshot or a trace does not give",
     .min = 1},
    {0},
};

static const cli_flag where[] = {
    {"output", CLI_TEXT, "FILE", .letter = 'o',
     .help = "where to write, or - for standard output; without this, the input's name with a new "
             "ending, in this folder"},
    {"format", CLI_CHOICE, .choices = format_names,
     .help = "without this, by the output's ending: .html, .txt, .svg, .json, .pickle or .csv"},
    {"follow", CLI_SWITCH, .help = "draw in the terminal, and redraw until the job ends"},
    {"redact", CLI_SWITCH, .help = "write ~ in place of home directories"},
    {"no-open", CLI_SWITCH, .help = "do not open the page in a browser"},
    {"force", CLI_SWITCH,
     .help = "replace an export, or a file that unfrag did not draw; never an input"},
    {0},
};

const cli_command cli_timeline_command = {
    .name = "timeline",
    .summary = "see a run's memory, and click from a gap to the line that caused it",
    .description =
        "Reads a recording, a PyTorch memory snapshot or profile, or a CSV trace, and writes one "
        "page that "
        "needs no network: the verdict, memory through the run, every block at its address, and "
        "who holds it at any moment. Given a folder with a file for each rank of a job, it also "
        "shows the ranks side by side.\n\n"
        "It also draws a chart in the terminal or as SVG, and exports for Perfetto, for PyTorch's "
        "memory_viz and as a CSV trace.",
    .operands = "INPUT",
    .needs = "one recording, PyTorch memory snapshot, profile or CSV trace, or a folder with one "
             "for each rank",
    .min_operands = 1,
    .max_operands = 1,
    .groups =
        (const cli_group[]){
            {"What to show", what}, {"Output", where}, {"Traces", cli_encoding_flags}, {0}},
    .examples =
        (const cli_example[]){
            {"Open a PyTorch snapshot:", "unfrag timeline snapshot.pickle"},
            {"See what the other allocator would have done:", "unfrag timeline run.db --compare"},
            {"See the ranks of a job side by side:", "unfrag timeline runs/"},
            {"Look at a run over SSH:", "unfrag timeline run.db --format text"},
            {"Watch a job while it runs:", "unfrag timeline run.db --follow"},
            {"Take three steps to Perfetto:", "unfrag timeline run.db --steps 40:42 -o steps.json"},
            {0},
        },
    .run = run,
};
