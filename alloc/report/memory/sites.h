/* sites.h: whose a block is (its site) and what it is for (its role).
 *
 * A site is the innermost line of the user's own code, or failing that the most telling frame,
 * scope or tag. A role is the block's tag, or is inferred from its stack.
 */
#ifndef UF_REPORT_MEMORY_SITES_H
#define UF_REPORT_MEMORY_SITES_H

#include "alloc/history/history.h"
#include "alloc/history/intern.h"
#include "alloc/report/memory/state.h"

typedef enum {
    UF_ROLE_OTHER,
    UF_ROLE_PARAMETERS,
    UF_ROLE_GRADIENTS,
    UF_ROLE_OPTIMIZER,
    UF_ROLE_ACTIVATIONS,
    UF_ROLE_WORKSPACE,
    UF_ROLE_BACKWARD, /* that pass's temporaries, where they can be told from gradients */
    UF_ROLE_KV_CACHE,
    UF_ROLE_COUNT
} uf_role;

/* Whether a forward or a backward pass makes such blocks. */
static inline bool uf_role_is_of_a_pass(uf_role role)
{
    return role == UF_ROLE_ACTIVATIONS || role == UF_ROLE_GRADIENTS || role == UF_ROLE_BACKWARD ||
           role == UF_ROLE_KV_CACHE;
}

/* Text is as the history gave it. */
typedef struct {
    const char *name;     /* "file:line" where there is one */
    const char *function; /* may be "" */
} uf_site;

enum { UF_SITE_UNKNOWN = 0 };

typedef struct {
    uint32_t site;
    uint32_t site_depth; /* of the frame that gave it */
    uint32_t beneath;    /* the site of the innermost library's line that it called, or 0 */
    uf_role role;
    unsigned traits;       /* uf_frame_trait, of all its frames */
    const uf_frame *model; /* its outermost `forward`, or NULL */
    bool opens_model;      /* no stack has an earlier line of that file there */
} uf_stack_meaning;

typedef struct {
    uint32_t site;
    uint32_t module; /* the site that is named by uf_scope_module() */
    uf_role role;
} uf_label_meaning;

typedef struct {
    const uf_history *history;
    UF_ARRAY(uf_stack_meaning) stacks; /* by id, as is `labels` */
    UF_ARRAY(uf_label_meaning) labels;
    UF_ARRAY(uf_site) sites;
    uf_intern_table site_names;
    uf_map traits_of_file, traits_of_function; /* by the address of the text */
    bool python_only; /* PyTorch then gives the backward pass no stack at all */
    bool has_modules; /* some label is no role, and so may be a scope */
    unsigned traits;  /* of all stacks */
} uf_origins;

/* Destroy it whatever the status. */
uf_status uf_origins_init(uf_origins *origins, const uf_history *history);
void uf_origins_destroy(uf_origins *origins);

static inline uint32_t uf_site_of(const uf_origins *origins, uf_origin origin)
{
    uint32_t site = origins->stacks.items[origin.stack].site;
    return site ? site : origins->labels.items[origin.scope ? origin.scope : origin.tag].site;
}

/* UF_SITE_UNKNOWN for a block that was made outside all modules. */
static inline uint32_t uf_module_of(const uf_origins *origins, uf_origin origin)
{
    return origins->labels.items[origin.scope].module;
}

uf_role uf_role_of(const uf_origins *origins, const uf_live_block *block);

/* The block's tag where that is the user's own, else the name of its role. */
const char *uf_role_text(const uf_origins *origins, const uf_live_block *block);

const char *uf_role_name(uf_role role);

/* UF_ROLE_OTHER for a tag of the user's own. */
uf_role uf_role_named(const char *tag);

/* A program in C has a line for each part of its model, and with no stacks the scope is the site.
 */
bool uf_modules_are_worth_showing(const uf_origins *origins);

/* Whether the program is PyTorch's, under its allocator or under ours. */
bool uf_runs_pytorch(const uf_origins *origins, const uf_device_facts *device);

/* The uf_frame_trait of a frame of the history. */
unsigned uf_traits_of(const uf_origins *origins, const uf_frame *frame);

#endif
