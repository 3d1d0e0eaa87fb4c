/* call_site.h: the user's line that calls the model, which is where a fix to the pass goes. */
#ifndef UF_REPORT_CALL_SITE_H
#define UF_REPORT_CALL_SITE_H

#include "alloc/report/memory/device_walk.h"

/* The frames of a stack that lie outside every call of a module. */
uf_stack uf_frames_outside_model(const uf_origins *origins, uint32_t stack);

/* For the pass that made this batch's largest activation. With `is_new`, the innermost line that no
 * pass which ended well has gone through. NULL where there is none. */
const uf_frame *uf_call_site(const uf_device_walk *walk, const uf_live_block *request, bool is_new);

#endif
