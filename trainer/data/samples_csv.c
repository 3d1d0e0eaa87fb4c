/* Tables as spreadsheets save them: any usual separator, quoted cells, titles above the header. */
#include <stdlib.h>
#include <string.h>

#include "alloc/base/array.h"
#include "alloc/base/io/csv.h"
#include "trainer/base/ascii.h"
#include "trainer/data/conversation.h"
#include "trainer/data/samples.h"

enum { TITLE_ROWS_MAX = 20, QUOTED_BYTES = 200 };

/* A newline as the separator makes a table of one column, whose commas are text. */
static const char separators[] = "\n,;\t|";

typedef struct {
    size_t index;
    size_t namesakes; /* columns that fit the name equally well; 0 if there is none */
    bool padded;      /* written with spaces around the separators */
    uf_csv_cell cell; /* in the present row */
} column;

typedef struct {
    const tr_data_file *file;
    uf_csv_reader header, rows;
    size_t header_length, width;
    bool header_is_quoted;
    column *columns; /* one for each field */
    size_t column_count;
    const char *keys[TR_CONVERSATION_KEYS]; /* the fields, where the rows are conversations */
    tr_conversation conversation;
} table;

static const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return line + (*line == '\n');
}

static size_t count_cells(uf_csv_reader *in)
{
    size_t count = 0;
    for (in->row_ended = false; !in->row_ended; count++)
        uf_csv_next(in);
    return count;
}

static bool is_filled(uf_csv_cell cell)
{
    return !tr_same_word(cell.text, cell.length, "");
}

/* ---- The header ---- */

/* Reads one row as if it were the header. A name in the same letter case is the better fit. */
static column find_column(uf_csv_reader in, const char *field)
{
    column found = {0};
    int best = 1;
    for (size_t index = 0; !in.row_ended; index++) {
        uf_csv_cell name = uf_csv_next(&in);
        bool exact = name.length == strlen(field) && memcmp(name.text, field, name.length) == 0;
        int fit = exact ? 2 : tr_same_word(name.text, name.length, field);
        if (fit > best || (fit == best && !found.namesakes)) {
            best = fit;
            found = (column){index, .padded = name.length > strlen(field), .cell = name};
        }
        found.namesakes += fit == best;
    }
    return found;
}

static void find_header(table *in, const char *field)
{
    const char *text = in->file->text;
    for (size_t line = 1; line <= TITLE_ROWS_MAX && *text && !in->width; line++) {
        for (const char *separator = separators; *separator; separator++) {
            uf_csv_reader header = {text, *separator, .line = line}, rows = header;
            size_t width = count_cells(&rows);
            if (width > in->width && find_column(header, field).namesakes) {
                in->header = header;
                in->rows = rows;
                in->width = width;
            }
        }
        text = next_line(text);
    }
}

/* A row of data can hold the field's name, as in a column of kinds: text, image. Then the rows
 * above it are as wide as it is, and the first has a name over that cell. Titles are not so. */
static bool follows_another_header(const table *in, size_t index)
{
    uf_csv_reader above = {in->file->text, in->header.separator, .line = 1}, first = above;
    if (in->width == 1 || above.at == in->header.at || strncmp(above.at, "sep=", 4) == 0)
        return false;
    while (above.at < in->header.at)
        if (count_cells(&above) != in->width)
            return false;
    size_t names = 0;
    bool is_named = false;
    for (size_t i = 0; i < in->width; i++) {
        bool filled = is_filled(uf_csv_next(&first));
        names += filled;
        is_named |= filled && i == index;
    }
    return is_named && names > 1;
}

static uf_status no_such_column(const char *field, const char *what, const char *line)
{
    line += strspn(line, " \t\n");
    size_t length = strcspn(line, "\n");
    return uf_fail(
        UF_UNAVAILABLE, "there is no column \"%s\". Choose one with --field; the %s is: %.*s%s",
        field, what, (int)uf_min(length, QUOTED_BYTES), line, length > QUOTED_BYTES ? "..." : "");
}

static uf_status read_header(table *in, tr_fields wanted)
{
    const char *const *fields = wanted.names;
    find_header(in, fields[0]);
    if (in->width == 0)
        return no_such_column(fields[0], "first line", in->file->text);
    in->header_length = (size_t)(in->rows.at - in->header.at);
    for (size_t i = 0; i < wanted.count; i++) {
        column found = in->columns[i] = find_column(in->header, fields[i]);
        if (found.namesakes == 0)
            return no_such_column(fields[i], "header", in->header.at);
        if (follows_another_header(in, found.index))
            return uf_fail(UF_UNAVAILABLE,
                           "line 1 looks like the header, and has no column \"%s\". Choose one "
                           "with --field; if line %zu is the header, put a blank line above it",
                           fields[i], in->header.line);
        if (found.namesakes > 1)
            return uf_fail(UF_INVALID, "the header on line %zu has %zu columns named \"%s\"",
                           in->header.line, found.namesakes, fields[i]);
        in->header_is_quoted |= found.cell.quoted;
    }
    return UF_OK;
}

/* ---- Quotes ----
 *
 * Spreadsheets and pandas quote the cells of a TSV file, and most other programs do not. In the
 * second kind, a quote that begins a cell and one that ends a later cell look like one long cell.
 */

typedef struct {
    size_t first_line;  /* of the first row that goes over several lines */
    size_t lines;       /* in all such rows, apart from blank ones */
    size_t whole_lines; /* those that have as many cells as the header if quotes are text */
    bool has_true_cell; /* one of those rows is unlike a run of rows that two quotes have joined */
    bool has_stray;     /* a quote outside quoted cells, which a writer that quotes never leaves */
} quote_survey;

/* The cells of a row, and which of the first 64 are numbers or have other text. */
typedef struct {
    size_t cells;
    uint64_t numbers, words;
} row_form;

static row_form read_form(uf_csv_reader *in)
{
    row_form form = {0};
    for (in->row_ended = false; !in->row_ended; form.cells++) {
        uf_csv_cell cell = uf_csv_next(in);
        bool is_number = !cell.quoted && strspn(cell.text, "0123456789+-.: ") >= cell.length;
        if (form.cells < 64 && is_filled(cell))
            *(is_number ? &form.numbers : &form.words) |= UINT64_C(1) << form.cells;
    }
    return form;
}

/* Rows that were joined begin and end with a whole one, and have numbers in the same columns. */
static void survey_lines(const table *in, uf_csv_reader row, const char *end, quote_survey *survey)
{
    survey->first_line = survey->first_line ? survey->first_line : row.line;
    const char *start = row.at;
    uf_csv_reader joined = row;
    uint64_t numbers = read_form(&joined).numbers;
    for (row.quotes_are_text = true; row.at < end;) {
        bool blank = row.at[strspn(row.at, " ")] == '\n', is_first = row.at == start;
        row_form form = read_form(&row);
        bool whole = form.cells == in->width;
        survey->lines += !blank;
        survey->whole_lines += !blank && whole;
        survey->has_true_cell |= whole ? (form.words & numbers) != 0 : is_first || row.at >= end;
    }
}

static quote_survey survey_quotes(const table *in)
{
    quote_survey survey = {0};
    for (uf_csv_reader rows = in->rows; *rows.at;) {
        uf_csv_reader row = rows;
        bool spans = false;
        do {
            uf_csv_cell cell = uf_csv_next(&rows);
            spans |= cell.quoted && memchr(cell.text, '\n', cell.length);
            survey.has_stray |= !cell.quoted && memchr(cell.text, '"', cell.length);
        } while (!rows.row_ended);
        if (spans)
            survey_lines(in, row, rows.at, &survey);
    }
    return survey;
}

/* Decides for the whole file whether quotes enclose cells or are text. */
static uf_status settle_quotes(table *in)
{
    if (in->header_is_quoted)
        return UF_OK;
    quote_survey survey = survey_quotes(in);
    bool is_tsv = in->width == 1 ? in->file->is_named_tsv : in->rows.separator == '\t';
    bool all_whole = survey.lines && survey.whole_lines == survey.lines && in->width > 1;
    bool may_be_stray = is_tsv || survey.has_stray || (in->width > 1 && !survey.has_true_cell);
    if (survey.lines == 0) {
        in->rows.quotes_are_text = survey.has_stray && (is_tsv || in->width == 1);
    } else if (is_tsv && all_whole) {
        in->rows.quotes_are_text = true;
        uf_notify(in->file->listener,
                  "%s: quotes are read as text, since the one on line %zu would join whole rows",
                  in->file->path, survey.first_line);
    } else if (2 * survey.whole_lines > survey.lines && may_be_stray) {
        return uf_fail(UF_INVALID,
                       "the quote on line %zu either is stray, or opens a cell of several lines "
                       "that look like rows. Save the table as JSON Lines, or with every cell in "
                       "quotes, the header's too",
                       survey.first_line);
    } else if (all_whole) {
        uf_notify(in->file->listener,
                  "%s: the lines of the quoted cell on line %zu look like rows; if they are, its "
                  "quote is stray",
                  in->file->path, survey.first_line);
    }
    return UF_OK;
}

/* ---- The rows ---- */

/* Sets each column's cell. `*filled` counts the cells up to the last that has text. */
static uf_status read_row(table *in, size_t *filled)
{
    size_t line = in->rows.line, count = 0;
    for (size_t i = 0; i < in->column_count; i++)
        in->columns[i].cell = (uf_csv_cell){.text = ""};
    do {
        uf_csv_cell cell = uf_csv_next(&in->rows);
        if (cell.fault)
            return uf_fail(UF_INVALID,
                           "a quoted cell in the row on line %zu %s. A quote inside "
                           "a cell is written twice: \"\"",
                           line, cell.fault);
        for (size_t i = 0; i < in->column_count; i++)
            if (in->columns[i].index == count)
                in->columns[i].cell = cell;
        count++;
        *filled = is_filled(cell) ? count : *filled;
    } while (!in->rows.row_ended);
    if (*filled > in->width)
        return uf_fail(UF_INVALID,
                       "line %zu has %zu cells, but the header has %zu. Put quotes "
                       "around text that holds the separator",
                       line, *filled, in->width);
    return UF_OK;
}

static uf_csv_cell without_padding(uf_csv_cell cell)
{
    for (; !cell.quoted && cell.length > 0 && *cell.text == ' '; cell.length--)
        cell.text++;
    while (!cell.quoted && cell.length > 0 && cell.text[cell.length - 1] == ' ')
        cell.length--;
    return cell;
}

static uf_status add_cell(const table *in, size_t index, json_t *record, uf_text *scratch)
{
    const column *from = &in->columns[index];
    scratch->length = 0;
    uf_csv_add_text(scratch, from->padded ? without_padding(from->cell) : from->cell);
    json_t *text = scratch->failed ? NULL
                                   : json_stringn_nocheck(scratch->length ? scratch->bytes : "",
                                                          scratch->length);
    return json_object_set_new(record, in->keys[index], text) ? uf_fail_host_memory() : UF_OK;
}

static uf_status take_conversation(table *in, uf_text *scratch)
{
    const tr_sample_sink *sink = in->file->sink;
    json_t *record = json_object();
    uf_status status = UF_OK;
    for (size_t i = 0; status == UF_OK && i < in->column_count; i++)
        status = add_cell(in, i, record, scratch);
    if (status == UF_OK)
        status = tr_conversation_read(&in->conversation, record);
    if (status == UF_OK)
        status = sink->take_turns(sink->context, in->conversation.turns.items,
                                  in->conversation.turns.count);
    json_decref(record);
    return status;
}

static uf_status take_sample(table *in, uf_text *sample)
{
    for (size_t i = 0; i < in->column_count; i++) {
        const column *from = &in->columns[i];
        if (tr_sample_begin_field(sample, from->cell.text, from->cell.length))
            uf_csv_add_text(sample, from->padded ? without_padding(from->cell) : from->cell);
    }
    return tr_sample_finish(sample, in->file->sink);
}

static uf_status take_rows(table *in, uf_text *sample)
{
    while (*in->rows.at) {
        /* Files that were joined have the header again. */
        bool is_header =
            in->width > 1 && strncmp(in->rows.at, in->header.at, in->header_length) == 0;
        size_t filled = 0;
        UF_TRY(read_row(in, &filled));
        if (!is_header && filled)
            UF_TRY(in->keys[0] ? take_conversation(in, sample) : take_sample(in, sample));
    }
    return UF_OK;
}

/* With no field named: "text", or else the columns of an instruction and its answer. */
static tr_fields choose_fields(table *in)
{
    static const char *const usual[] = {"text"};
    table trial = {.file = in->file};
    find_header(&trial, usual[0]);
    bool has_text = trial.width > 0;
    for (size_t i = 0; i < TR_QUESTION_KEYS; i++)
        find_header(&trial, tr_conversation_keys[i]);
    size_t count = 0;
    bool has_answer = false;
    for (size_t i = 0; !has_text && trial.width && i < TR_CONVERSATION_KEYS; i++) {
        if (!find_column(trial.header, tr_conversation_keys[i]).namesakes)
            continue;
        in->keys[count++] = tr_conversation_keys[i];
        has_answer |= i >= TR_CONVERSATION_KEYS - TR_ANSWER_KEYS;
    }
    if (has_answer)
        return (tr_fields){in->keys, count};
    in->keys[0] = NULL;
    return (tr_fields){usual, 1};
}

uf_status tr_samples_from_csv(const tr_data_file *file)
{
    table in = {.file = file};
    tr_fields fields = file->fields.count ? file->fields : choose_fields(&in);
    in.column_count = fields.count;
    in.columns = calloc(in.column_count, sizeof *in.columns);
    if (!in.columns)
        return uf_fail_host_memory();
    uf_text sample = {0};
    uf_status status = read_header(&in, fields);
    if (status == UF_OK)
        status = settle_quotes(&in);
    if (status == UF_OK)
        status = take_rows(&in, &sample);
    free(sample.bytes);
    tr_conversation_destroy(&in.conversation);
    free(in.columns);
    return status;
}
