/* call_site.h: the user's line that calls the model, which is where a fix to the pass goes. */
#ifndef UF_REPORT_CALL_SITE_H
#define UF_REPORT_CALL_SITE_H

#include "alloc/report/memory/device_walk.h"

/* The frames of a stack that lie outside every call of a module. */
uf_stack uf_frames_outside_model(const uf_origins *origins, uint32_t stack);

/* The stack of the largest block that this batch's forward pass has made or asked for, or 0. */
uint32_t uf_stack_of_pass(const uf_device_walk *walk, const uf_live_block *request);

/* With `is_new`, the innermost line that no batch which ended well has gone through. NULL where
 * there is none. */
const uf_frame *uf_call_site(const uf_device_walk *walk, uint32_t stack, bool is_new);

#endif
