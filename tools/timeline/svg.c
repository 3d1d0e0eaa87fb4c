/* The overview as a picture. It has no script, and follows the reader's light or dark theme. */
#include "alloc/base/saturating.h"
#include "tools/timeline/formats.h"

#include <string.h>

enum {
    WIDTH = 960,
    HEAD = 34,
    PANEL_HEIGHT = 330,
    LEGEND_HEIGHT = 34,
    LEFT = 76, /* these four place a plot in its panel */
    RIGHT = 16,
    TOP = 88,
    PLOT_HEIGHT = 212,
    LETTER_WIDTH = 7, /* generous, at 12 px */
    HEADLINE_LINES = 3,
    LINE = 15,
    MOST_RANKS = 12,
    RANK_TOP = 62, /* as TOP and PLOT_HEIGHT */
    RANK_HEIGHT = 130,
};

static const char style[] =
    "svg{--back:#fff;--ink:#1c2128;--faint:#59636e;--rule:#d8dee4;--gap:#fbe3cf;--alarm:#c2410c}"
    "@media(prefers-color-scheme:dark){svg{--back:#0f1318;--ink:#e6edf3;--faint:#9ba7b4;"
    "--rule:#2d353f;--gap:#56341d;--alarm:#ff8f4d}}"
    "text{font:12px system-ui,-apple-system,'Segoe UI',Helvetica,Arial,sans-serif;"
    "fill:#1c2128;fill:var(--ink)}"
    ".back{fill:#fff;fill:var(--back)}.gap{fill:#fbe3cf;fill:var(--gap)}"
    ".spill{fill:#8250df}"
    ".title{font-size:14px;font-weight:600}.faint{fill:#59636e;fill:var(--faint)}"
    ".alarm{fill:#c2410c;fill:var(--alarm);font-weight:600}"
    ".rule{stroke:#d8dee4;stroke:var(--rule)}.line{fill:none;stroke:#1c2128;stroke:var(--ink)}"
    ".limit{stroke:#c2410c;stroke:var(--alarm);stroke-width:1.5}";

static const char *const colors[UF_ROLE_COUNT] = {
    [UF_ROLE_OTHER] = "#6e7681",       [UF_ROLE_PARAMETERS] = "#1f6fc4",
    [UF_ROLE_GRADIENTS] = "#ec8e89",   [UF_ROLE_OPTIMIZER] = "#6ec0f0",
    [UF_ROLE_ACTIVATIONS] = "#1ba441", [UF_ROLE_WORKSPACE] = "#e6c229",
    [UF_ROLE_BACKWARD] = "#a62b4e",    [UF_ROLE_KV_CACHE] = "#a9d5c1",
};

typedef struct {
    FILE *file;
    const columns_panel *panel;
    int width, top, height; /* of the plot */
} plot;

/* Coordinates are whole numbers, so that no locale changes them. */
static int x_of(const plot *p, uint64_t moment)
{
    return LEFT + (int)(columns_x(p->panel, moment) * p->width + 0.5);
}

static int y_of(const plot *p, uint64_t bytes)
{
    return p->top + p->height - (int)((double)bytes / (double)p->panel->top * p->height + 0.5);
}

/* `text` is valid UTF-8 with no control characters. XML also forbids U+FFFE and U+FFFF. */
static void put_escaped(FILE *file, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (strncmp(text + i, "\xEF\xBF\xBE", 3) == 0 || strncmp(text + i, "\xEF\xBF\xBF", 3) == 0)
            i += 2;
        else if (strchr("<>&\"'", text[i]))
            fprintf(file, "&#%d;", text[i]);
        else
            fputc(text[i], file);
    }
}

static void put_text(FILE *file, int x, int y, const char *attributes, const char *text)
{
    fprintf(file, "<text x=\"%d\" y=\"%d\" %s>", x, y, attributes);
    put_escaped(file, text, strlen(text));
    fputs("</text>\n", file);
}

static void put_paragraph(FILE *file, int y, int width, const char *attributes, const char *text)
{
    size_t room = (size_t)width / LETTER_WIDTH;
    for (int line = 0; *text && line < HEADLINE_LINES; line++) {
        size_t length = strlen(text);
        if (length > room) {
            const char *space = memrchr(text, ' ', room + 1);
            length = space && space > text ? (size_t)(space - text) : strcspn(text, " ");
        }
        fprintf(file, "<text x=\"%d\" y=\"%d\"%s>", RIGHT, y + LINE * line, attributes);
        put_escaped(file, text, length);
        text += length + strspn(text + length, " ");
        fputs(*text && line + 1 == HEADLINE_LINES ? "...</text>\n" : "</text>\n", file);
    }
}

/* The outline of the lowest `roles` of the stack or, with none, of reserved memory. */
static void put_outline(const plot *p, size_t roles, const char *attributes, bool closed)
{
    const columns_panel *panel = p->panel;
    int y = y_of(p, 0);
    fprintf(p->file, "<path %s d=\"M%d %d", attributes, x_of(p, panel->curve.first), y);
    for (size_t i = 0; i < panel->columns.count; i++) {
        const timeline_column *column = &panel->columns.items[i];
        uint64_t bytes = roles ? 0 : column->reserved;
        for (size_t k = 0; k < roles; k++)
            bytes += column->by_role[columns_roles[k]];
        if (y_of(p, bytes) != y)
            fprintf(p->file, "H%dV%d", x_of(p, column->first), y = y_of(p, bytes));
    }
    fprintf(p->file, "H%d", x_of(p, panel->curve.last + 1));
    if (closed)
        fprintf(p->file, "V%dz", y_of(p, 0));
    fputs("\"/>\n", p->file);
}

/* The top of the stack, as high as the bytes that lie in host memory. */
static void put_spill(const plot *p)
{
    fputs("<path class=\"spill\" d=\"", p->file);
    for (size_t i = 0; i < p->panel->columns.count; i++) {
        const timeline_column *column = &p->panel->columns.items[i];
        uint64_t live = columns_live(column);
        if (column->spilled)
            fprintf(p->file, "M%d %dH%dV%dH%dz", x_of(p, column->first), y_of(p, live),
                    x_of(p, column->last + 1), y_of(p, live - column->spilled),
                    x_of(p, column->first));
    }
    fputs("\"/>\n", p->file);
}

static void put_rule(const plot *p, int y, const char *attributes)
{
    fprintf(p->file, "<path %s d=\"M%d %dh%d\"/>\n", attributes, LEFT, y, p->width);
}

static void put_scales(const plot *p)
{
    uint64_t unit = 1;
    while (unit <= p->panel->top / (uint64_t)(p->height / 40))
        unit *= 2;
    for (uint64_t bytes = 0; bytes <= p->panel->top; bytes += unit) {
        put_rule(p, y_of(p, bytes), "class=\"rule\"");
        put_text(p->file, LEFT - 6, y_of(p, bytes) + 4, "class=\"faint\" text-anchor=\"end\"",
                 bytes ? UF_SIZE(bytes) : "0");
    }
    const timeline_curve *seen = &p->panel->curve;
    int free_from = 0, bottom = y_of(p, 0);
    for (size_t i = 0; seen->step_ends.count && i <= seen->step_ends.count; i++) {
        uint64_t begin = i ? seen->step_ends.items[i - 1] : 0;
        int x = begin >= seen->first && begin < seen->last ? x_of(p, begin) : -1;
        if (x < free_from || x > LEFT + p->width - 24)
            continue;
        fprintf(p->file, "<path class=\"rule\" d=\"M%d %dv20\"/>", x, bottom);
        put_text(p->file, x + 3, bottom + 20, "class=\"faint\"",
                 UF_NUMBER(seen->step_numbers.items[i]));
        free_from = x + 52;
    }
    if (free_from)
        put_text(p->file, LEFT - 6, bottom + 20, "class=\"faint\" text-anchor=\"end\"", "step");
}

static void put_marks(const plot *p)
{
    const timeline_curve *seen = &p->panel->curve;
    if (p->panel->capacity <= p->panel->top) {
        int y = y_of(p, p->panel->capacity);
        put_rule(p, y, "class=\"limit\" stroke-dasharray=\"6 4\"");
        bool at_left = columns_x(p->panel, seen->peak_at) > 0.5; /* away from an OOM's mark */
        char label[48];
        snprintf(label, sizeof label, "capacity %s", UF_SIZE(p->panel->capacity));
        put_text(p->file, at_left ? LEFT : LEFT + p->width, y - 6,
                 at_left ? "class=\"faint\"" : "class=\"faint\" text-anchor=\"end\"", label);
    }
    int latest = -1;
    for (size_t i = 0; i < seen->stitches.count; i++)
        if (x_of(p, seen->stitches.items[i]) != latest)
            fprintf(p->file, "<path class=\"line\" d=\"M%d %dv5\"/>",
                    latest = x_of(p, seen->stitches.items[i]), y_of(p, 0) + 1);
    latest = -1;
    for (size_t i = 0; i < seen->ooms.count; i++) {
        uint64_t moment = seen->ooms.items[i];
        if (moment >= seen->first && moment <= seen->last && x_of(p, moment) != latest)
            fprintf(p->file, "<path class=\"limit\" d=\"M%d %dV%d\"/>\n", latest = x_of(p, moment),
                    p->top - 4, y_of(p, 0));
    }
    if (latest >= 0)
        put_text(p->file, latest, p->top - 7, "class=\"alarm\" text-anchor=\"middle\"", "OOM");
}

static void put_omissions(const plot *p)
{
    const timeline_curve *seen = &p->panel->curve;
    for (size_t i = 0; p->panel->omitted && i < seen->omissions.count; i += 2) {
        uint64_t from = uf_max(seen->omissions.items[i], seen->first);
        uint64_t to = uf_min(seen->omissions.items[i + 1], seen->last);
        if (from > to)
            continue;
        int x = x_of(p, from), width = x_of(p, to) - x + 1;
        fprintf(p->file,
                "<rect class=\"back\" opacity=\".6\" x=\"%d\" y=\"%d\" width=\"%d\" "
                "height=\"%d\"><title>%s</title></rect>\n",
                x, p->top, width, p->height, p->panel->omitted);
        if (i == 0)
            put_text(p->file, x + 3, p->top + 12, "class=\"faint\"", "omitted steps");
    }
}

static void put_panel(const plot *p, const timeline_columns *s, const char *title,
                      const char *caption, bool alarming)
{
    put_text(p->file, RIGHT, 20, "class=\"title\"", title);
    put_paragraph(p->file, 38, p->width + LEFT - RIGHT, alarming ? " class=\"alarm\"" : "",
                  caption);
    put_scales(p);
    put_outline(p, 0, "class=\"gap\"", true);
    for (size_t roles = UF_ROLE_COUNT; roles > 0; roles--) {
        char fill[32];
        snprintf(fill, sizeof fill, "fill=\"%s\"", colors[columns_roles[roles - 1]]);
        if (s->has_role[columns_roles[roles - 1]])
            put_outline(p, roles, fill, true);
    }
    if (s->has_spill)
        put_spill(p);
    put_outline(p, 0, "class=\"line\"", false);
    put_omissions(p);
    put_marks(p);
}

static void put_legend(FILE *file, const timeline_columns *s, int y)
{
    int x = RIGHT;
    for (size_t i = 0; i < UF_ROLE_COUNT; i++) {
        uf_role role = columns_roles[i];
        if (!s->has_role[role])
            continue;
        fprintf(file, "<path fill=\"%s\" d=\"M%d %dh11v11h-11z\"/>", colors[role], x, y);
        put_text(file, x + 16, y + 10, "", uf_role_name(role));
        x += 30 + LETTER_WIDTH * (int)strlen(uf_role_name(role));
    }
    if (s->has_spill) {
        fprintf(file, "<path class=\"spill\" d=\"M%d %dh11v11h-11z\"/>", x, y);
        put_text(file, x + 16, y + 10, "", "spilled");
        x += 30 + LETTER_WIDTH * (int)strlen("spilled");
    }
    fprintf(file, "<path class=\"gap\" d=\"M%d %dh11v11h-11z\"/>", x, y);
    fprintf(file, "<path class=\"line\" d=\"M%d %dh11\"/>", x, y);
    put_text(file, x + 16, y + 10, "", "reserved but not live");
    bool stitches = false;
    for (size_t i = 0; i < s->panels.count; i++)
        stitches |= s->panels.items[i].curve.stitches.count > 0;
    if (stitches) {
        fprintf(file, "<path class=\"line\" d=\"M%d %dv7\"/>", x + 170, y + 2);
        put_text(file, x + 178, y + 10, "", "stitch");
    }
}

static void begin_picture(FILE *file, int height, const char *input)
{
    fprintf(
        file,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %d\" width=\"%d\" "
        "height=\"%d\" role=\"img\">\n<title>Memory through the run</title>\n<style>%s</style>\n"
        "<rect class=\"back\" width=\"%d\" height=\"%d\" rx=\"8\"/>\n",
        WIDTH, height, WIDTH, height, style, WIDTH, height);
    char name[256];
    snprintf(name, sizeof name, "%s", input);
    uf_make_printable(name);
    put_text(file, RIGHT, 24, "class=\"faint\"", name);
}

static void end_picture(FILE *file, int height, const timeline_columns *s)
{
    put_legend(file, s, height - LEGEND_HEIGHT + 8);
    fputs("</svg>\n", file);
}

static void put_picture(FILE *file, const timeline *t, const timeline_columns *s)
{
    int rows = 0, across = (int)t->count;
    const columns_panel *panels = s->panels.items;
    for (size_t i = 0; i < s->panels.count; i++)
        rows += i == 0 || panels[i].device != panels[i - 1].device;
    int height = HEAD + rows * PANEL_HEIGHT + LEGEND_HEIGHT, row = -1;
    begin_picture(file, height, t->name);
    for (size_t i = 0; i < s->panels.count; i++) {
        bool opens_row = i == 0 || panels[i].device != panels[i - 1].device;
        row += opens_row;
        char title[192];
        snprintf(title, sizeof title, "%s%s%s", rows > 1 ? panels[i].device_name.text : "",
                 rows > 1 ? ": " : "", panels[i].title);
        uf_make_printable(title);
        fprintf(file, "<g transform=\"translate(%d %d)\">\n", opens_row ? 0 : WIDTH / across,
                HEAD + row * PANEL_HEIGHT);
        put_panel(&(plot){file, &panels[i], WIDTH / across - LEFT - RIGHT, TOP, PLOT_HEIGHT}, s,
                  title, panels[i].headline, panels[i].curve.ooms.count);
        fputs("</g>\n", file);
    }
    end_picture(file, height, s);
}

uf_status timeline_write_svg(const timeline *t, timeline_output *out)
{
    timeline_columns s = {0};
    uf_status status = columns_add(&s, t, COLUMNS_EVERY_DEVICE, WIDTH / t->count - LEFT - RIGHT);
    if (status == UF_OK)
        put_picture(out->file, t, &s);
    columns_destroy(&s);
    return status;
}

static uf_status put_finding(FILE *file, const timeline_job *job, const rank_columns *g)
{
    uf_text finding = {0}, verdict = {0};
    uf_text_add_sanitized(&finding, job->remarks->title.bytes, true);
    uf_text_add(&finding, ": %s", job->remarks->summary.bytes);
    if (g->ranks.count)
        uf_text_add(&verdict, "Rank %s: %s%s", UF_NUMBER(g->ranks.items[0]->number),
                    g->totals.panels.items[0].headline,
                    g->totals.panels.items[0].curve.ooms.count ? ". " : " ");
    rank_columns_add_remainder(&verdict, job, g);
    bool failed = finding.failed || verdict.failed;
    if (!failed) {
        put_text(file, RIGHT, HEAD + 12, "class=\"title\"", finding.bytes);
        put_paragraph(file, HEAD + 30, WIDTH - 2 * RIGHT, "", verdict.bytes ? verdict.bytes : "");
    }
    free(finding.bytes);
    free(verdict.bytes);
    return failed ? uf_fail_host_memory() : UF_OK;
}

static uf_status put_gallery(FILE *file, const timeline_job *job, const rank_columns *g)
{
    int count = (int)g->ranks.count, across = count > 4 || count == 3 ? 3 : count > 1 ? 2 : 1;
    int head = HEAD + 20 + 2 * LINE, pitch = RANK_TOP + RANK_HEIGHT + 30;
    int height = head + (count + across - 1) / across * pitch + LEGEND_HEIGHT;
    begin_picture(file, height, job->comparison->folder->name);
    UF_TRY(put_finding(file, job, g));
    for (int i = 0; i < count; i++) {
        const rank_figures *r = g->ranks.items[i];
        uf_text text = {0};
        char *caption;
        rank_columns_add_caption(&text, r);
        UF_TRY(uf_text_finish(&text, &caption));
        fprintf(file, "<g transform=\"translate(%d %d)\">\n", i % across * WIDTH / across,
                head + i / across * pitch);
        put_panel(&(plot){file, &g->totals.panels.items[i], WIDTH / across - LEFT - RIGHT, RANK_TOP,
                          RANK_HEIGHT},
                  &g->totals, rank_columns_title(r).text, caption,
                  ranks_is_alarming(job->comparison, r));
        fputs("</g>\n", file);
        free(caption);
    }
    end_picture(file, height, &g->totals);
    return UF_OK;
}

uf_status timeline_write_job_svg(const timeline_job *job, timeline_output *out)
{
    rank_columns g;
    uf_status status = rank_columns_make(
        job, &(rank_columns_options){MOST_RANKS, .columns = WIDTH / 2 - LEFT - RIGHT}, &g);
    if (status == UF_OK)
        status = put_gallery(out->file, job, &g);
    rank_columns_destroy(&g);
    return status;
}
