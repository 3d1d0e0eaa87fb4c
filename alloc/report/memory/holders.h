/* holders.h: live bytes summed by role, and by site or by module and role together. */
#ifndef UF_REPORT_MEMORY_HOLDERS_H
#define UF_REPORT_MEMORY_HOLDERS_H

#include "alloc/report/memory/sites.h"

typedef struct {
    const char *role;
    uint32_t site; /* of a role: the site that holds the most of it */
    uint64_t bytes, blocks;
} uf_holder;

typedef UF_ARRAY(uf_holder) uf_holder_list;

/* Each list is largest first. All zero is empty. */
typedef struct {
    uf_holder_list roles, sites; /* each sums to the live bytes */
    uf_holder_list modules;      /* of the blocks that have one */
    /* A line such as trainer.train() may hold most of what is no parameter, and so say nothing.
     * That is `opened`, or else UF_SITE_UNKNOWN, and these are the libraries' lines beneath it. */
    uint32_t opened;
    uf_holder_list beneath;
} uf_holders;

/* Destroy `holders` whatever the status. */
uf_status uf_holders_find(const uf_state *state, const uf_origins *origins, uf_holders *holders);
void uf_holders_destroy(uf_holders *holders);

#endif
