#include "alloc/report/oom/call_site.h"

#include "alloc/report/memory/frame_traits.h"

uf_stack uf_frames_outside_model(const uf_origins *origins, uint32_t stack)
{
    uf_stack all = uf_history_stack(origins->history, stack), outside = all;
    for (size_t i = 0; i < all.depth; i++)
        if (uf_traits_of(origins, &all.frames[i]) & UF_FRAME_MODULE_CALL)
            outside = (uf_stack){all.frames + i + 1, all.depth - i - 1};
    return outside;
}

static bool is_of_forward_pass(const uf_origins *origins, uint32_t stack)
{
    unsigned traits = origins->stacks.items[stack].traits;
    return (traits & UF_FRAME_MODULE_CALL) && !(traits & UF_FRAME_BACKWARD);
}

static bool was_passed_before(const uf_device_walk *walk, const uf_frame *frame)
{
    for (uint32_t id = 1; id < walk->origins->stacks.count; id++) {
        if (!walk->sizes.by_stack[id].before || !is_of_forward_pass(walk->origins, id))
            continue;
        uf_stack stack = uf_history_stack(walk->origins->history, id);
        for (size_t i = 0; i < stack.depth; i++)
            if (stack.frames[i].line == frame->line && stack.frames[i].file == frame->file)
                return true;
    }
    return false;
}

uint32_t uf_stack_of_pass(const uf_device_walk *walk, const uf_live_block *request)
{
    const uf_origins *origins = walk->origins;
    const uf_live_block *largest = NULL;
    for (size_t i = 0; i <= walk->state.blocks.count; i++) {
        const uf_live_block *block = i ? &walk->state.blocks.items[i - 1] : request;
        if (block->born >= walk->batch_begin && is_of_forward_pass(origins, block->origin.stack) &&
            (!largest || block->size > largest->size ||
             (block->size == largest->size && block->born > largest->born)))
            largest = block;
    }
    return largest ? largest->origin.stack : 0;
}

const uf_frame *uf_call_site(const uf_device_walk *walk, uint32_t stack, bool is_new)
{
    const uf_origins *origins = walk->origins;
    uf_stack outside = uf_frames_outside_model(origins, stack);
    for (size_t i = 0; i < outside.depth; i++) {
        unsigned traits = uf_traits_of(origins, &outside.frames[i]);
        if ((traits & UF_FRAME_PYTHON) && !(traits & UF_FRAME_LIBRARY) &&
            !(is_new && was_passed_before(walk, &outside.frames[i])))
            return &outside.frames[i];
    }
    return NULL;
}
