/* all_devices.h: a history tried under one policy, on each of its devices. */
#ifndef TOOLS_REPLAY_ALL_DEVICES_H
#define TOOLS_REPLAY_ALL_DEVICES_H

#include "alloc/replay/trial.h"

typedef struct {
    uf_policy policy;
    uint64_t capacity;       /* of each device; UF_AUTO: no limit */
    uint64_t max_split_size; /* UF_AUTO: as in the history */
    bool find_smallest;
    unsigned report_flags;
    const char *card;      /* NULL, or the GPU that a report names in place of the dry device */
    uf_recorder *recorder; /* NULL, or from uf_recorder_open_replay() */
} replay_setup;

typedef struct {
    int ordinal;
    uf_trial tried;
    uint64_t peak_live, steps; /* of the whole history, however far the replay got */
    uint64_t caught_ooms;
    bool ends_at_oom;
    bool omits;       /* the history has an omission */
    bool lower_bound; /* the job went on, or would have, beyond the history */
    char *report;     /* where it does not fit */
} replay_device;

typedef struct {
    replay_setup setup;
    UF_ARRAY(replay_device) devices;
} replay_run;

/* Destroy `out` whatever the status. */
uf_status replay_all_devices(const uf_history *history, const replay_setup *setup, replay_run *out);
void replay_run_destroy(replay_run *t);

/* All devices as one: the largest of each size, the sum of each count, the first report. */
replay_device replay_total(const replay_run *t);

#endif
