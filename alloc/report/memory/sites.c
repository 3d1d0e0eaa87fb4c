#include "alloc/report/memory/sites.h"

#include "alloc/base/text.h"
#include "alloc/history/module.h"
#include "alloc/report/memory/frame_traits.h"

#include <stdlib.h>
#include <string.h>

static const char *const role_names[UF_ROLE_COUNT] = {
    "other",       "parameters", "gradients", "optimizer",
    "activations", "workspace",  "backward",  "kv_cache",
};

const char *uf_role_name(uf_role role)
{
    return role_names[role];
}

uf_role uf_role_named(const char *tag)
{
    for (uf_role role = 0; role < UF_ROLE_COUNT; role++)
        if (strcmp(tag, role_names[role]) == 0)
            return role;
    return UF_ROLE_OTHER;
}

/* A history keeps one copy of each name, so a few thousand serve millions of frames. */
static uf_status learn(uf_map *known, const char *text, unsigned (*traits_of)(const char *))
{
    if (uf_map_find(known, (uintptr_t)text))
        return UF_OK;
    UF_TRY(uf_map_put(known, (uintptr_t)text, traits_of(text)));
    return UF_OK;
}

unsigned uf_traits_of(const uf_origins *origins, const uf_frame *frame)
{
    const uf_map_slot *file = uf_map_find(&origins->traits_of_file, (uintptr_t)frame->file);
    const uf_map_slot *function =
        uf_map_find(&origins->traits_of_function, (uintptr_t)frame->function);
    return file && function ? (unsigned)(file->number | function->number) : 0;
}

enum { WORTH_OF_A_LIBRARY = 7, WORTH_OF_THE_USERS = 8 };

/* How much a frame tells the user about whose block it is. The innermost of the best is used. */
static int worth_of(const uf_frame *frame, unsigned traits, unsigned stack_traits)
{
    if (traits & UF_FRAME_GRADIENT_NODE)
        return 6;
    if (traits & UF_FRAME_PYTHON)
        return !(traits & UF_FRAME_LIBRARY)   ? WORTH_OF_THE_USERS
               : !(traits & UF_FRAME_PYTORCH) ? WORTH_OF_A_LIBRARY
                                              : 5;
    /* Under PyTorch, a native frame is the framework's, whatever its file. */
    if ((traits & (UF_FRAME_LIBRARY | UF_FRAME_WRAPPER)) || (stack_traits & UF_FRAME_PYTORCH))
        return frame->line && !(stack_traits & UF_FRAME_PYTORCH) ? 1 : 0;
    return frame->line ? 4 : *frame->function ? 3 : 0;
}

static uf_role role_from(unsigned traits)
{
    if (traits & UF_FRAME_WORKSPACE)
        return UF_ROLE_WORKSPACE;
    if (traits & UF_FRAME_OPTIMIZER)
        return UF_ROLE_OPTIMIZER;
    if (traits & (UF_FRAME_BACKWARD | UF_FRAME_GRADIENT_SHARD))
        return UF_ROLE_GRADIENTS;
    if (traits & UF_FRAME_KV_CACHE)
        return UF_ROLE_KV_CACHE;
    if (traits & UF_FRAME_FORWARD)
        return UF_ROLE_ACTIVATIONS;
    return traits & UF_FRAME_LOADING ? UF_ROLE_PARAMETERS : UF_ROLE_OTHER;
}

static uf_status add_site(uf_origins *origins, const char *name, const char *function,
                          uint32_t *site)
{
    UF_TRY(uf_intern(&origins->site_names, name, strlen(name), site));
    if (*site < origins->sites.count)
        return UF_OK;
    uf_site added = {uf_intern_get(&origins->site_names, *site).bytes, function};
    return uf_array_push(&origins->sites, added);
}

static uf_status add_frame_site(uf_origins *origins, const uf_frame *frame, uint32_t *site)
{
    uf_text text = {0};
    const char *function = "";
    if (uf_traits_of(origins, frame) & UF_FRAME_GRADIENT_NODE) {
        const char *end = strcasestr(frame->function, "::apply(");
        end = end ? end : strchr(frame->function, '\0');
        const char *start = end;
        while (start > frame->function && start[-1] != ':')
            start--;
        uf_text_add(&text, "autograd %.*s", (int)(end - start), start);
    } else if (frame->line) {
        uf_text_add(&text, "%s:%u", frame->file, frame->line);
        function = frame->function;
    } else {
        uf_text_add(&text, "%s%s%s", frame->file, *frame->file ? ":" : "", frame->function);
    }
    char *name;
    UF_TRY(uf_text_finish(&text, &name));
    uf_status status = add_site(origins, name, function, site);
    free(name);
    return status;
}

static uf_status find_role(uf_origins *origins, uf_stack stack, uf_stack_meaning *meaning)
{
    for (size_t i = 0; i < stack.depth; i++) {
        UF_TRY(learn(&origins->traits_of_file, stack.frames[i].file, uf_file_traits));
        UF_TRY(learn(&origins->traits_of_function, stack.frames[i].function, uf_function_traits));
        unsigned traits = uf_traits_of(origins, &stack.frames[i]);
        meaning->traits |= traits;
        /* Beyond a node of the backward pass lies the forward pass that made it, which is over. */
        if ((traits & UF_FRAME_FORWARD) && !(traits & UF_FRAME_MODULE_CALL) &&
            !(meaning->traits & UF_FRAME_GRADIENT_NODE))
            meaning->model = &stack.frames[i];
        /* The innermost sign wins: a forward pass run again inside backward makes activations. */
        if (meaning->role == UF_ROLE_OTHER)
            meaning->role = role_from(traits);
    }
    if (meaning->role == UF_ROLE_PARAMETERS && (meaning->traits & UF_FRAME_OPTIMIZER))
        meaning->role = UF_ROLE_OPTIMIZER;
    if (meaning->role == UF_ROLE_OTHER && (meaning->traits & UF_FRAME_CONSTRUCTOR) &&
        (meaning->traits & UF_FRAME_PYTORCH))
        meaning->role = UF_ROLE_PARAMETERS;
    return UF_OK;
}

static uf_status add_stack(uf_origins *origins, uf_stack stack)
{
    uf_stack_meaning meaning = {0};
    UF_TRY(find_role(origins, stack, &meaning));
    int best = 0;
    for (size_t i = 0; i < stack.depth; i++) {
        unsigned traits = uf_traits_of(origins, &stack.frames[i]);
        int worth = worth_of(&stack.frames[i], traits, meaning.traits);
        if (worth == WORTH_OF_THE_USERS && best == WORTH_OF_A_LIBRARY)
            UF_TRY(add_frame_site(origins, &stack.frames[meaning.site_depth], &meaning.beneath));
        if (worth > best) {
            best = worth;
            meaning.site_depth = (uint32_t)i;
        }
        if (!(traits & UF_FRAME_PYTHON))
            origins->python_only = false;
    }
    if (best)
        UF_TRY(add_frame_site(origins, &stack.frames[meaning.site_depth], &meaning.site));
    else if (meaning.role == UF_ROLE_GRADIENTS)
        UF_TRY(add_site(origins, "autograd", "", &meaning.site));
    origins->traits |= meaning.traits;
    return uf_array_push(&origins->stacks, meaning);
}

static uf_status find_model_openings(uf_origins *origins)
{
    uf_map first_lines = {0}; /* by file; each is the line + 1 */
    uf_status status = UF_OK;
    for (size_t i = 0; status == UF_OK && i < origins->stacks.count; i++) {
        const uf_frame *model = origins->stacks.items[i].model;
        if (!model || (status = uf_map_reserve(&first_lines)) != UF_OK)
            continue;
        uint64_t *first = &uf_map_slot_for(&first_lines, (uintptr_t)model->file)->number;
        *first = uf_min(*first - 1, model->line) + 1;
    }
    for (size_t i = 0; status == UF_OK && i < origins->stacks.count; i++) {
        uf_stack_meaning *meaning = &origins->stacks.items[i];
        const uf_map_slot *first =
            meaning->model ? uf_map_find(&first_lines, (uintptr_t)meaning->model->file) : NULL;
        meaning->opens_model = first && first->number - 1 == meaning->model->line;
    }
    uf_map_destroy(&first_lines);
    return status;
}

static uf_status add_label(uf_origins *origins, const char *label)
{
    uf_label_meaning meaning = {.role = uf_role_named(label)};
    UF_TRY(add_site(origins, label, "", &meaning.site));
    origins->has_modules |= *label && meaning.role == UF_ROLE_OTHER;
    char *module;
    UF_TRY(uf_scope_module(label, &module));
    uf_status status = add_site(origins, module, "", &meaning.module);
    free(module);
    return status == UF_OK ? uf_array_push(&origins->labels, meaning) : status;
}

uf_status uf_origins_init(uf_origins *origins, const uf_history *history)
{
    *origins = (uf_origins){.history = history, .python_only = true};
    UF_TRY(uf_array_push(&origins->sites, (uf_site){"(no stack)", ""}));
    for (uint32_t id = 0; id == 0 || id < uf_history_stack_limit(history); id++)
        UF_TRY(add_stack(origins, uf_history_stack(history, id)));
    origins->python_only = origins->python_only && (origins->traits & UF_FRAME_PYTHON) &&
                           !(origins->traits & UF_FRAME_GRADIENT_NODE);
    for (uint32_t id = 0; id == 0 || id < uf_history_label_limit(history); id++)
        UF_TRY(add_label(origins, uf_history_label(history, id)));
    return find_model_openings(origins);
}

void uf_origins_destroy(uf_origins *origins)
{
    free(origins->stacks.items);
    free(origins->labels.items);
    free(origins->sites.items);
    uf_intern_destroy(&origins->site_names);
    uf_map_destroy(&origins->traits_of_file);
    uf_map_destroy(&origins->traits_of_function);
    *origins = (uf_origins){0};
}

uf_role uf_role_of(const uf_origins *origins, const uf_live_block *block)
{
    const uf_stack_meaning *stack = &origins->stacks.items[block->origin.stack];
    uf_role tagged = origins->labels.items[block->origin.tag].role;
    /* A hook may step an optimizer, or gather the gradients of all ranks, inside that pass. */
    if (tagged == UF_ROLE_BACKWARD &&
        (stack->role == UF_ROLE_OPTIMIZER || (stack->traits & UF_FRAME_GRADIENT_SHARD)))
        return stack->role;
    if (block->origin.tag)
        return tagged;
    if (block->origin.stack == 0 && origins->python_only &&
        block->born >= origins->history->prologue)
        return UF_ROLE_GRADIENTS;
    return stack->role;
}

const char *uf_role_text(const uf_origins *origins, const uf_live_block *block)
{
    uf_role role = uf_role_of(origins, block);
    return role == UF_ROLE_OTHER && block->origin.tag
               ? uf_history_label(origins->history, block->origin.tag)
               : uf_role_name(role);
}

bool uf_modules_are_worth_showing(const uf_origins *origins)
{
    return origins->traits & UF_FRAME_PYTHON;
}

bool uf_runs_pytorch(const uf_origins *origins, const uf_device_facts *device)
{
    return device->placer == UF_PLACED_BY_PYTORCH || uf_is_profiled(device) ||
           device->placer == UF_PLACED_BY_PYTORCH_EXPANDABLE ||
           (origins->traits & (UF_FRAME_PYTHON | UF_FRAME_PYTORCH));
}
