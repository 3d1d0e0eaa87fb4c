/* rank.h: one process of a job, as the few figures that are kept of each, however many there are.
 *
 * A figure that the file does not give is UF_UNKNOWN, and such a text is "".
 */
#ifndef UF_RANKS_RANK_H
#define UF_RANKS_RANK_H

#include "alloc/base/error.h"
#include "alloc/report/findings.h"

enum { RANK_LIMIT = 1 << 17 };

typedef struct {
    size_t index; /* among its history's devices */
    int ordinal;
    bool is_gpu;
    uint64_t peak_live, peak_reserved, peak_spilled;
    uint64_t capacity; /* less what others had taken at an OOM */
    uint64_t ooms;
    uint64_t by_role[UF_ROLE_COUNT]; /* at the peak */
} rank_device;

/* The OOM that a process did not get past. */
typedef struct {
    const rank_device *device; /* NULL: there was none */
    uint64_t step;             /* 0 where it is unknown */
    uint64_t time_ns;          /* since 1970, by its host's clock */
} rank_failure;

typedef struct {
    char *path;
    const char *name;                   /* within `path` */
    const char *host, *visible_devices; /* interned, so equal texts have one address */
    uint64_t number, world_size;
    uint64_t start_ns, end_ns; /* since 1970, by its host's clock */
    bool recorded;             /* by a heap as it ran: not a snapshot or a trace */
    bool cut_short, running;
    bool omits;   /* its recording has an omission */
    bool crashed; /* the program said that it ended in an error */
    bool truncated;
    uint64_t steps; /* completed */
    bool steps_inferred;
    UF_ARRAY(rank_device) devices; /* those that it used; the busiest, its own, comes first */
    rank_failure failure;
} rank_figures;

/* Reads the file at `r->path`. `memory` is as in uf_report_options. Without `examine` it fills in
 * only who the process was and when it ran. Threads may share `texts`. Destroy the rank whatever
 * the status. */
uf_status rank_read(rank_figures *r, uf_intern_table *texts, uint64_t memory, bool examine);
void rank_destroy(rank_figures *r);

/* Never NULL: a process that used no device has an empty one. */
const rank_device *rank_own_device(const rank_figures *r);

/* Of all its devices. */
uint64_t rank_ooms(const rank_figures *r);
uint64_t rank_spilled(const rank_figures *r);

/* Whether it ended in an error other than an OOM. */
static inline bool rank_failed_otherwise(const rank_figures *r)
{
    return r->crashed && !r->failure.device;
}

/* Steps that the program marked from its start, so that they compare between ranks. */
static inline uint64_t rank_marked_steps(const rank_figures *r)
{
    return r->truncated ? UF_UNKNOWN : r->steps_inferred ? 0 : r->steps;
}

#endif
