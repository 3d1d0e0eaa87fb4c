#include "alloc/report/memory/holders.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"

#include <string.h>

static int largest_first(const void *a, const void *b)
{
    const uf_holder *x = a, *y = b;
    if (x->bytes != y->bytes)
        return uf_order(y->bytes, x->bytes);
    return x->site != y->site ? uf_order(x->site, y->site) : strcmp(x->role, y->role);
}

/* Adds `part` to the list's row for `key`, which `rows` finds. A new row takes the part's site. */
static uf_status count(uf_holder_list *list, uf_map *rows, uint64_t key, uf_holder part)
{
    const uf_map_slot *row = uf_map_find(rows, key);
    if (row) {
        list->items[row->number].bytes += part.bytes;
        list->items[row->number].blocks += part.blocks;
        return UF_OK;
    }
    UF_TRY(uf_map_reserve(rows));
    uf_map_slot_for(rows, key)->number = list->count;
    return uf_array_push(list, part);
}

typedef enum { BY_SITE, BY_MODULE, BENEATH } grouping;

/* False for a block that has no row. */
static bool find_row(const uf_origins *origins, const uf_holders *holders, grouping how,
                     uf_origin origin, uint32_t *site)
{
    *site = how == BY_MODULE ? uf_module_of(origins, origin) : uf_site_of(origins, origin);
    if (how == BENEATH)
        *site = *site == holders->opened ? origins->stacks.items[origin.stack].beneath : 0;
    return *site || how == BY_SITE;
}

static uf_status count_blocks(const uf_state *state, const uf_origins *origins,
                              const uf_holders *holders, grouping how, uf_holder_list *list)
{
    uf_map rows = {0};
    uf_status status = UF_OK;
    for (size_t i = 0; status == UF_OK && i < state->blocks.count; i++) {
        const uf_live_block *block = &state->blocks.items[i];
        uf_holder part = {.bytes = block->size, .blocks = 1};
        if (!find_row(origins, holders, how, block->origin, &part.site))
            continue;
        uf_role role = uf_role_of(origins, block);
        bool own_tag = role == UF_ROLE_OTHER && block->origin.tag;
        uint64_t kind = own_tag ? UF_ROLE_COUNT + (uint64_t)block->origin.tag : role;
        part.role = uf_role_text(origins, block);
        status = count(list, &rows, (kind + 1) << 32 | part.site, part);
    }
    uf_map_destroy(&rows);
    uf_array_sort(list, largest_first);
    return status;
}

static uint64_t unless_parameters(const uf_holder *holder)
{
    return uf_role_named(holder->role) == UF_ROLE_PARAMETERS ? 0 : holder->bytes;
}

/* The site with over half of the bytes that are no parameters, or UF_SITE_UNKNOWN. Only such a site
 * is sure to lead when the bytes of different sites have cancelled each other out. */
static uint32_t find_dominant(const uf_holder_list *sites)
{
    uint32_t leader = UF_SITE_UNKNOWN;
    uint64_t lead = 0, own = 0, all = 0;
    for (size_t i = 0; i < sites->count; i++) {
        uint64_t bytes = unless_parameters(&sites->items[i]);
        bool adds = sites->items[i].site == leader;
        leader = bytes > lead ? sites->items[i].site : leader;
        lead = adds ? lead + bytes : uf_distance(lead, bytes);
        all += bytes;
    }
    for (size_t i = 0; i < sites->count; i++)
        own += sites->items[i].site == leader ? unless_parameters(&sites->items[i]) : 0;
    return own > all / 2 ? leader : UF_SITE_UNKNOWN;
}

static uf_status open_dominant(const uf_state *state, const uf_origins *origins,
                               uf_holders *holders)
{
    holders->opened = find_dominant(&holders->sites);
    if (holders->opened)
        UF_TRY(count_blocks(state, origins, holders, BENEATH, &holders->beneath));
    if (holders->beneath.count == 0)
        holders->opened = UF_SITE_UNKNOWN;
    return UF_OK;
}

uf_status uf_holders_find(const uf_state *state, const uf_origins *origins, uf_holders *holders)
{
    *holders = (uf_holders){0};
    UF_TRY(count_blocks(state, origins, holders, BY_SITE, &holders->sites));
    UF_TRY(count_blocks(state, origins, holders, BY_MODULE, &holders->modules));
    uf_status status = open_dominant(state, origins, holders);
    uf_map rows = {0};
    for (size_t i = 0; status == UF_OK && i < holders->sites.count; i++) {
        uf_holder part = holders->sites.items[i];
        status = count(&holders->roles, &rows, (uintptr_t)part.role, part);
    }
    uf_map_destroy(&rows);
    uf_array_sort(&holders->roles, largest_first);
    return status;
}

void uf_holders_destroy(uf_holders *holders)
{
    free(holders->roles.items);
    free(holders->sites.items);
    free(holders->modules.items);
    free(holders->beneath.items);
    *holders = (uf_holders){0};
}
