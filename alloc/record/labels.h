/* labels.h: this process's tags and scopes, as small ids. Implements uf_tag_set and uf_scope_*. */
#ifndef UF_RECORD_LABELS_H
#define UF_RECORD_LABELS_H

#include "unfrag.h"

/* Where an allocation comes from. 0 is none. */
typedef struct {
    uint32_t stack, tag, scope;
} uf_origin;

/* The calling thread's tag and scope; `stack` is always 0. */
extern _Thread_local uf_origin uf_thread_origin;

/* NULL and "" give 0. */
uf_status uf_label_intern(const char *text, uint32_t *id);

/* The scope `name` inside the scope `prefix`. Either may be "". */
uf_status uf_scope_intern(const char *prefix, const char *name, uint32_t *id);

/* The largest id so far. Takes no lock. */
uint32_t uf_label_count(void);

/* Valid for the life of the process; "" for 0. */
const char *uf_label_text(uint32_t id);

#endif
