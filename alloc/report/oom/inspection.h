/* inspection.h: reads what a program said of itself at an OOM from the history's notes. */
#ifndef UF_REPORT_INSPECTION_H
#define UF_REPORT_INSPECTION_H

#include "alloc/report/memory/device_walk.h"
#include "alloc/report/oom/evidence.h"

/* Sets the evidence's program and its facts, UF_FACT_INSPECTED among them, and fills `holdings`.
 * Where the history has no readable note on this OOM, it changes nothing. */
uf_status uf_inspection_read(const uf_device_walk *walk, const uf_event *oom, uf_evidence *evidence,
                             uf_holdings *holdings);

bool uf_oom_is_described(const uf_device_walk *walk, const uf_event *oom);

/* Adds a name to a list of them with commas between, if there is room. */
void uf_names_add(char names[UF_NAME_BYTES], const char *name);

#endif
