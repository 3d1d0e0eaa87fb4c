/* formats.h: the outputs. None checks its writes: the caller looks at the stream afterwards. */
#ifndef UF_TIMELINE_FORMATS_H
#define UF_TIMELINE_FORMATS_H

#include "tools/timeline/rank_columns.h"

#include <stdio.h>

/* The height of a chart in a terminal, and how often a row has a label. */
enum { TIMELINE_ROWS = 16, TIMELINE_ROW_STEP = 4 };

typedef struct {
    FILE *file;
    size_t columns; /* of a terminal */
    bool color;
    size_t rows;     /* the most that a chart there may have; 0: TIMELINE_ROWS */
    bool running;    /* given back: the job is */
    bool summarised; /* given back: the page does not have every event */
    bool omits;      /* given back: nor does the recording, in what was asked for */
} timeline_output;

uf_status timeline_write_page(const timeline *t, timeline_output *out);
uf_status timeline_write_text(const timeline *t, timeline_output *out);
uf_status timeline_write_svg(const timeline *t, timeline_output *out);

/* The same three for the ranks of a job. */
uf_status timeline_write_job_page(const timeline_job *job, timeline_output *out);
uf_status timeline_write_job_text(const timeline_job *job, timeline_output *out);
uf_status timeline_write_job_svg(const timeline_job *job, timeline_output *out);

#endif
