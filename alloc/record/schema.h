/* schema.h: the stored format. docs/reference/recording.md describes it, and says when its version
 * changes.
 */
#ifndef UF_RECORD_SCHEMA_H
#define UF_RECORD_SCHEMA_H

#include "alloc/history/event.h"

#define UF_SCHEMA_APPLICATION_ID 0x55465247 /* "UFRG" */
#define UF_SCHEMA_VERSION 2
#define UF_SCHEMA_VERSION_WHOLE 1 /* of a file with no omission, which older releases can read */

/* The statements that make an empty recording, then NULL. */
extern const char *const uf_schema[];

/* The writer's statements, kept beside the tables whose columns they fill in order. */
typedef enum {
    UF_PUT_RECORDING,
    UF_SET_PROLOGUE,
    UF_SET_COMPLETE,
    UF_PUT_KIND,
    UF_PUT_NOTE,
    UF_PUT_DEVICE,
    UF_PUT_LABEL,
    UF_PUT_MODULE,
    UF_PUT_FRAME,
    UF_PUT_STACK_ENTRY,
    UF_PUT_CONTEXT,
    UF_PUT_OOM,
    UF_PUT_PLAN,
    UF_DROP_SHARES,
    UF_DROP_FIXES,
    UF_PUT_SHARE,
    UF_PUT_FIX,
    UF_PUT_EVENT,
    UF_PUT_EVENTS, /* UF_ROWS_AT_ONCE of them */
    UF_PUT_LIMITS,
    UF_PUT_ROW,
    UF_GET_ROWS,
    UF_DROP_ROWS,
    UF_DROP_OOMS,
    UF_DROP_LIMITS,
    UF_JOIN_OMISSIONS,
    UF_DROP_JOINED,
    UF_ADD_OMITTED,
    UF_COUNT_PAGES,
    UF_COUNT_FREE_PAGES,
    UF_STATEMENT_COUNT
} uf_statement;

extern const char *const uf_statement_text[UF_STATEMENT_COUNT];

enum { UF_EVENT_COLUMNS = 9, UF_ROWS_AT_ONCE = 64 };

/* How enumerators are spelt in the file, by value. */
typedef struct {
    const char *const *words;
    size_t count;
} uf_vocabulary;

extern const uf_vocabulary uf_source_words, uf_device_kind_words, uf_placer_words,
    uf_event_kind_words;

/* The part of an event that repeats, which is stored once: a row of `contexts`. SQLite's cost is
 * by the column, so this is what makes events cheap to write and read. It has no padding. */
typedef struct {
    uint64_t stream;
    uint32_t stack, tag, scope;
    uint16_t pool, device;
} uf_context;

/* An event that has nothing but its context. */
static inline uf_event uf_event_in(const uf_context *context)
{
    return (uf_event){.stream = context->stream,
                      .stack = context->stack,
                      .tag = context->tag,
                      .scope = context->scope,
                      .pool = context->pool,
                      .device = (uint8_t)context->device};
}

#endif
