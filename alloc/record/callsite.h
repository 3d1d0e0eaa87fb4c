/* callsite.h: a uf_callsite is the ids of a scope, a tag and a stack, side by side, so that using
 * one takes no lookup. Implements uf_callsite_make, uf_callsite_scope and uf_callsite_frames. */
#ifndef UF_RECORD_CALLSITE_H
#define UF_RECORD_CALLSITE_H

#include "alloc/record/labels.h"

/* An id that is too large for its bits is left out. */
uf_callsite uf_callsite_of(uf_origin origin);

/* The call site, with the calling thread's tag and scope where it has none. Fails for a number that
 * is no call site. */
uf_status uf_callsite_origin(uf_callsite site, uf_origin *origin);

#endif
