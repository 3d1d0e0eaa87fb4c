/* The chart for a terminal. Each role has a letter, so it reads without colour or Unicode. */
#include "alloc/base/saturating.h"
#include "alloc/base/utf8.h"
#include "tools/ranks/show.h"
#include "tools/timeline/formats.h"

#include <string.h>

enum {
    MARGIN = 12,
    MAX_WIDTH = 400,
    MIN_WIDTH = 24,
    GUTTER = 3, /* between panels, with the next one's edge */
    MOST_RANKS = 8,
    RANK_ROWS = 8,
    RANK_WIDTH = 32, /* the least, where there is room for two */
};

/* Panels side by side, which share their scales. */
typedef struct {
    const columns_panel *panels;
    size_t count;
    size_t width, rows; /* of each */
} strip;

static const struct {
    char letter;
    int color; /* of the terminal's 256 */
} looks[UF_ROLE_COUNT] = {
    [UF_ROLE_OTHER] = {'#', 245},      [UF_ROLE_PARAMETERS] = {'P', 25},
    [UF_ROLE_GRADIENTS] = {'g', 175},  [UF_ROLE_OPTIMIZER] = {'o', 74},
    [UF_ROLE_ACTIVATIONS] = {'a', 36}, [UF_ROLE_WORKSPACE] = {'w', 221},
    [UF_ROLE_BACKWARD] = {'b', 125},   [UF_ROLE_KV_CACHE] = {'k', 151},
};

static void put_role(const timeline_output *out, uf_role role)
{
    if (out->color)
        fprintf(out->file, "\033[48;5;%dm\033[38;5;%dm%c\033[0m", looks[role].color,
                looks[role].color, looks[role].letter);
    else
        fputc(looks[role].letter, out->file);
}

static size_t cell_of(const columns_panel *panel, uint64_t moment, size_t width)
{
    return (size_t)uf_min((uint64_t)(columns_x(panel, moment) * (double)width), width - 1);
}

/* Where columns meet in a cell, the highest shows. */
static void fill_cells(const columns_panel *panel, timeline_column *cells, size_t width)
{
    for (size_t i = 0; i < panel->columns.count; i++) {
        const timeline_column *column = &panel->columns.items[i];
        size_t x = cell_of(panel, column->first, width);
        size_t end = column->last == panel->last ? width : cell_of(panel, column->last + 1, width);
        for (end = uf_max(end, x + 1); x < end; x++) {
            uint64_t reserved = uf_max(cells[x].reserved, column->reserved);
            if (columns_live(column) >= columns_live(&cells[x]))
                cells[x] = *column;
            cells[x].reserved = reserved;
        }
    }
}

static void put_cell(const timeline_output *out, const timeline_column *cell, uint64_t height,
                     char empty)
{
    uint64_t sum = 0, live = columns_live(cell);
    if (height < live && height >= live - cell->spilled) {
        fputc('H', out->file);
        return;
    }
    for (size_t i = 0; i < UF_ROLE_COUNT; i++)
        if ((sum += cell->by_role[columns_roles[i]]) > height) {
            put_role(out, columns_roles[i]);
            return;
        }
    fputc(cell->reserved > height ? '.' : empty, out->file);
}

static void put_rows(const timeline_output *out, const strip *s)
{
    timeline_column cells[MAX_WIDTH] = {0};
    for (size_t i = 0; i < s->count; i++)
        fill_cells(&s->panels[i], cells + i * s->width, s->width);
    for (size_t row = s->rows; row > 0; row--) {
        uint64_t top = uf_times(s->panels->top, (double)row / (double)s->rows);
        uint64_t bottom = uf_times(s->panels->top, (double)(row - 1) / (double)s->rows);
        fprintf(out->file, "%*s", MARGIN - 2, row % TIMELINE_ROW_STEP ? "" : UF_SIZE(top));
        for (size_t i = 0; i < s->count; i++) {
            bool at_capacity = s->panels[i].capacity > bottom && s->panels[i].capacity <= top;
            fprintf(out->file, "%*s", i ? GUTTER : 2, "|");
            for (size_t x = i * s->width; x < (i + 1) * s->width; x++)
                put_cell(out, &cells[x], bottom + (top - bottom) / 2, at_capacity ? '-' : ' ');
        }
        fputc('\n', out->file);
    }
}

static void mark(const columns_panel *panel, const uf_positions *moments, char sign, char *axis)
{
    for (size_t i = 0; i < moments->count; i++)
        if (moments->items[i] >= panel->first && moments->items[i] <= panel->last)
            axis[cell_of(panel, moments->items[i], strlen(axis))] = sign;
}

static void mark_omissions(const columns_panel *panel, char *axis)
{
    const uf_positions *edges = &panel->curve.omissions;
    for (size_t i = 0; panel->omitted && i < edges->count; i += 2) {
        uint64_t from = uf_max(edges->items[i], panel->first);
        uint64_t to = uf_min(edges->items[i + 1], panel->last);
        if (from > to)
            continue;
        size_t cell = cell_of(panel, from, strlen(axis));
        memset(axis + cell, '~', cell_of(panel, to, strlen(axis)) - cell + 1);
    }
}

static void put_axis(FILE *file, const strip *s)
{
    fprintf(file, "%*s", MARGIN - 2, "0");
    for (const columns_panel *panel = s->panels; panel < s->panels + s->count; panel++) {
        const timeline_curve *p = &panel->curve;
        char axis[MAX_WIDTH + 1] = "";
        memset(axis, '-', s->width);
        mark(panel, &p->stitches, 's', axis);
        mark_omissions(panel, axis);
        const timeline_column *highest = panel->columns.items;
        while (highest->last < p->peak_at)
            highest++;
        axis[cell_of(panel, highest->first, s->width)] = '^';
        mark(panel, &p->ooms, 'X', axis);
        fprintf(file, "%*s%s", panel > s->panels ? GUTTER : 2, "+", axis);
    }
    fputc('\n', file);
}

static void put_steps(FILE *file, const strip *s)
{
    char labels[MAX_WIDTH + 64] = "";
    size_t used = 0;
    for (size_t k = 0; k < s->count; k++) {
        const timeline_curve *p = &s->panels[k].curve;
        for (size_t i = 0; p->step_ends.count && i <= p->step_ends.count; i++) {
            uint64_t begin = i ? p->step_ends.items[i - 1] : 0;
            bool inside = begin >= p->first && begin < p->last;
            size_t x = inside ? cell_of(&s->panels[k], begin, s->width) : s->width;
            size_t at = k * (s->width + GUTTER) + x;
            if (x + 4 > s->width || (used && at < used + 3))
                continue;
            used +=
                (size_t)snprintf(labels + used, sizeof labels - used, "%*s%llu", (int)(at - used),
                                 "", (unsigned long long)p->step_numbers.items[i]);
        }
    }
    if (used)
        fprintf(file, "%*s  %s\n", MARGIN - 2, "step", labels);
}

static void put_strip(const timeline_output *out, const strip *s)
{
    put_rows(out, s);
    put_axis(out->file, s);
    put_steps(out->file, s);
    fputc('\n', out->file);
}

static uf_status put_page(FILE *file, uf_document *doc)
{
    char *text;
    UF_TRY(uf_document_finish(doc, &text));
    fprintf(file, "%s\n", text);
    free(text);
    return UF_OK;
}

static uf_status put_heading(const timeline *t, FILE *file, const columns_panel *panel)
{
    uf_document doc = {.flags = t->choice.report.flags};
    uf_document_title(&doc, "%s, %s%s", t->name, panel->device_name.text,
                      t->runs[0].history->running ? ", still running" : "");
    uf_document_field(&doc, "Run", "%s. %s", panel->title, panel->caveat);
    uf_document_field(&doc, "Verdict", "%s", panel->headline);
    if (panel->omitted)
        uf_document_field(&doc, "Omitted", "%s", panel->omitted);
    if (panel->capacity != UF_UNKNOWN)
        uf_document_field(&doc, "Capacity", "%s", UF_SIZE(panel->capacity));
    return put_page(file, &doc);
}

static void put_legend(const timeline_output *out, const timeline_columns *s)
{
    for (size_t i = 0; i < UF_ROLE_COUNT; i++) {
        if (!s->has_role[columns_roles[i]])
            continue;
        put_role(out, columns_roles[i]);
        fprintf(out->file, " %s  ", uf_role_name(columns_roles[i]));
    }
    if (s->has_spill)
        fputs("H spilled to host memory", out->file);
    fputs("\n. reserved but not live  - capacity  ^ peak  X OOM  s stitch\n"
          "Each column shows its highest moment.\n",
          out->file);
    if (s->has_omission)
        fputs("~ omitted steps, of which only the longer-lived blocks are drawn\n", out->file);
}

static size_t room_in(const timeline_output *out)
{
    return uf_min(uf_max(uf_minus(out->columns, MARGIN + 1), MIN_WIDTH), MAX_WIDTH);
}

static size_t rows_in(const timeline_output *out)
{
    return out->rows ? out->rows : TIMELINE_ROWS;
}

uf_status timeline_write_text(const timeline *t, timeline_output *out)
{
    timeline_columns s = {0};
    uf_status status = columns_add(&s, t, COLUMNS_EVERY_DEVICE, 4 * room_in(out));
    for (size_t i = 0; status == UF_OK && i < s.panels.count; i++) {
        status = put_heading(t, out->file, &s.panels.items[i]);
        put_strip(out, &(strip){&s.panels.items[i], 1, room_in(out), rows_in(out)});
    }
    if (status == UF_OK && s.panels.count)
        put_legend(out, &s);
    else if (status == UF_OK)
        fputs("It holds no memory and no events.\n", out->file);
    columns_destroy(&s);
    return status;
}

/* Cuts the text to `width` characters, and gives how many it falls short by. */
static size_t put_within(FILE *file, const char *text, size_t width)
{
    for (; *text && (width || uf_utf8_continues(*text)); text++) {
        width -= !uf_utf8_continues(*text);
        fputc(*text, file);
    }
    return width;
}

static void put_titles(FILE *file, const rank_figures *const *ranks, const strip *s)
{
    for (int line = 0; line < 2; line++) {
        size_t spaces = MARGIN;
        for (size_t i = 0; i < s->count; i++) {
            uf_text text = {0};
            if (line)
                rank_columns_add_caption(&text, ranks[i]);
            else
                uf_text_add(&text, "%s", rank_columns_title(ranks[i]).text);
            fprintf(file, "%*s", (int)spaces, "");
            spaces = GUTTER + put_within(file, text.failed ? "" : text.bytes, s->width);
            free(text.bytes);
        }
        fputc('\n', file);
    }
}

static uf_status put_gallery(const timeline_job *job, const rank_columns *g, timeline_output *out)
{
    uf_document doc = {.flags = job->choice.report.flags};
    uf_text remainder = {0};
    ranks_show_remarks(&doc, job->remarks);
    if (g->ranks.count)
        uf_document_field(&doc, "Verdict", "Rank %s: %s", UF_NUMBER(g->ranks.items[0]->number),
                          g->totals.panels.items[0].headline);
    rank_columns_add_remainder(&remainder, job, g);
    if (remainder.length)
        uf_document_field(&doc, "Drawn", "%s", remainder.bytes);
    free(remainder.bytes);
    UF_TRY(put_page(out->file, &doc));
    size_t count = g->ranks.count, room = room_in(out) + GUTTER;
    size_t across = uf_max(uf_min(room / (RANK_WIDTH + GUTTER), count), 1);
    for (size_t i = 0; i < count; i += across) {
        strip s = {&g->totals.panels.items[i], uf_min(across, count - i), room / across - GUTTER,
                   uf_min(count > across ? RANK_ROWS : TIMELINE_ROWS, rows_in(out))};
        put_titles(out->file, g->ranks.items + i, &s);
        put_strip(out, &s);
    }
    put_legend(out, &g->totals);
    return UF_OK;
}

uf_status timeline_write_job_text(const timeline_job *job, timeline_output *out)
{
    rank_columns g;
    uf_status status = rank_columns_make(
        job, &(rank_columns_options){MOST_RANKS, .columns = 4 * room_in(out)}, &g);
    if (status == UF_OK)
        status = put_gallery(job, &g, out);
    rank_columns_destroy(&g);
    return status;
}
