/* document.h: titles, labelled paragraphs and tables, laid out for a terminal or as Markdown.
 *
 * Everything passes through uf_text_add_sanitized(), and is escaped for Markdown, so callers may
 * hand it any text. Start a page as {.flags = ...}. A failure is remembered until
 * uf_document_finish().
 */
#ifndef UF_BASE_FORMAT_DOCUMENT_H
#define UF_BASE_FORMAT_DOCUMENT_H

#include "alloc/base/array.h"
#include "alloc/base/text.h"

enum { UF_DOCUMENT_COLUMNS = 9 };

typedef struct {
    unsigned flags;     /* uf_report_flags */
    size_t label_width; /* 0: the usual */
    uf_text text;
    char columns[UF_DOCUMENT_COLUMNS + 1]; /* of the open table */
    UF_ARRAY(char *) cells;
} uf_document;

void uf_document_title(uf_document *doc, const char *format, ...) UF_PRINTF(2);

/* A wrapped paragraph with no label. */
void uf_document_paragraph(uf_document *doc, const char *format, ...) UF_PRINTF(2);

/* A wrapped paragraph beside its label. With the label "" it continues the one above. */
void uf_document_field(uf_document *doc, const char *label, const char *format, ...) UF_PRINTF(3);

/* The same, made to stand out. */
void uf_document_headline(uf_document *doc, const char *label, const char *format, ...)
    UF_PRINTF(3);

/* An entry of a list, with this number or, for 0, a dash. `Code` in the text stays code in
 * Markdown. The lines of `code`, which may be "", follow it. */
void uf_document_item(uf_document *doc, size_t number, const char *text, const char *code);

/* Lines to show as they are, under the paragraph above. They must be the caller's own text. */
void uf_document_picture(uf_document *doc, const char *lines);

/* One blank line, however often it is asked for. */
void uf_document_break(uf_document *doc);

/* `columns` has a letter for each: 'l' is left-aligned, 'r' right-aligned, and 'c' code. The first
 * row of cells is the heading; where it is all empty, a terminal shows the table under the
 * paragraph above. A column with nothing under its heading is left out. */
void uf_document_table(uf_document *doc, const char *columns);
void uf_document_cell(uf_document *doc, const char *format, ...) UF_PRINTF(2);

/* One cell for each argument. */
#define uf_document_cells(doc, ...)                                                                \
    uf_document_add_cells(doc, (const char *const[]){__VA_ARGS__, NULL})
void uf_document_add_cells(uf_document *doc, const char *const *texts);

void uf_document_table_end(uf_document *doc);

uf_status uf_document_finish(uf_document *doc, char **out);

#endif
