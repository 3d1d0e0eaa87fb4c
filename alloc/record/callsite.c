#include "alloc/record/callsite.h"

#include "alloc/base/error.h"
#include "alloc/record/stack.h"

#include <inttypes.h>

/* Far beyond Python's limit on recursion, and short of a count that is really a negative number. */
enum { MOST_FRAMES = 1 << 16 };

enum { STACK_BITS = 24, LABEL_BITS = 20 };

static uint64_t within(uint32_t id, unsigned bits)
{
    return id >> bits ? 0 : id;
}

uf_callsite uf_callsite_of(uf_origin origin)
{
    uint64_t labels =
        within(origin.scope, LABEL_BITS) << LABEL_BITS | within(origin.tag, LABEL_BITS);
    return labels << STACK_BITS | within(origin.stack, STACK_BITS);
}

static uf_status unpack(uf_callsite site, uf_origin *origin)
{
    *origin = (uf_origin){.stack = (uint32_t)(site % (1U << STACK_BITS)),
                          .tag = (uint32_t)((site >> STACK_BITS) % (1U << LABEL_BITS)),
                          .scope = (uint32_t)(site >> (STACK_BITS + LABEL_BITS))};
    uint32_t labels = uf_label_count();
    if (origin->stack > uf_stack_count() || origin->tag > labels || origin->scope > labels)
        return uf_fail(UF_INVALID, "0x%" PRIx64 " is no call site from uf_callsite_make()", site);
    return UF_OK;
}

uf_status uf_callsite_origin(uf_callsite site, uf_origin *origin)
{
    UF_TRY(unpack(site, origin));
    uf_origin own = uf_thread_origin;
    origin->tag = origin->tag ? origin->tag : own.tag;
    origin->scope = origin->scope ? origin->scope : own.scope;
    return UF_OK;
}

static uf_status put_frames_inside(uf_stack inner, uint32_t *stack)
{
    uf_stack rest;
    UF_TRY(uf_stack_resolve(*stack, &rest));
    if (inner.depth > MOST_FRAMES - rest.depth)
        return uf_fail(UF_INVALID, "a call site has at most %d frames", MOST_FRAMES);
    return uf_stack_make(inner, rest, stack);
}

uf_status uf_callsite_make(const uf_frame *frames, size_t depth, uf_callsite outer, const char *tag,
                           uf_callsite *out)
{
    if (!out || (depth && !frames))
        return uf_fail(UF_INVALID, "uf_callsite_make: `%s` is NULL", out ? "frames" : "out");
    uf_origin origin;
    UF_TRY(unpack(outer, &origin));
    if (depth)
        UF_TRY(put_frames_inside((uf_stack){frames, depth}, &origin.stack));
    UF_TRY(uf_label_intern(tag, &origin.tag));
    *out = uf_callsite_of(origin);
    return UF_OK;
}

uf_status uf_callsite_scope(uf_callsite site, const char *scope, uf_callsite *out)
{
    if (!out)
        return uf_fail(UF_INVALID, "uf_callsite_scope: `out` is NULL");
    uf_origin origin;
    UF_TRY(unpack(site, &origin));
    UF_TRY(uf_scope_intern("", scope ? scope : "", &origin.scope));
    *out = uf_callsite_of(origin);
    return UF_OK;
}

uf_status uf_callsite_frames(uf_callsite site, const uf_frame **frames, size_t *depth)
{
    if (!frames || !depth)
        return uf_fail(UF_INVALID, "uf_callsite_frames has nowhere to put the frames");
    uf_origin origin;
    uf_stack stack;
    UF_TRY(unpack(site, &origin));
    UF_TRY(uf_stack_resolve(origin.stack, &stack));
    *frames = stack.frames;
    *depth = stack.depth;
    return UF_OK;
}
