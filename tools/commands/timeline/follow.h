/* follow.h: drawing a chart again and again while its job runs. */
#ifndef TOOLS_COMMANDS_TIMELINE_FOLLOW_H
#define TOOLS_COMMANDS_TIMELINE_FOLLOW_H

#include "tools/timeline/formats.h"

/* Reads the input afresh and draws it. It may set the output's width and colour. */
typedef uf_status follow_draw_fn(const void *context, timeline_output *out);

/* Draws on standard output until a chart says that its job is not running. A terminal's screen is
 * redrawn; anything else gets each chart that differs from the last. */
uf_status follow_job(follow_draw_fn *draw, const void *context);

#endif
