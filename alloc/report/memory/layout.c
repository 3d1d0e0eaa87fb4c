#include "alloc/report/memory/layout.h"

#include "alloc/base/error.h"
#include "alloc/base/saturating.h"
#include "alloc/report/memory/occupancy.h"

typedef struct {
    const uf_origins *origins;
    const uf_device_facts *device;
    const uf_ranges *handles;
    uint64_t stream; /* memory that is kept for any other is of no use */
    uf_pin *pins;    /* by site */
    uf_layout *layout;
} sweep;

/* The stream that the most memory is kept for. */
static uf_status find_main_stream(const uf_ranges *ranges, uint64_t *stream)
{
    uf_map totals = {0};
    uint64_t most = 0;
    uf_status status = UF_OK;
    for (const uf_range *range = uf_ranges_from(ranges, 0);
         range && (status = uf_map_reserve(&totals)) == UF_OK;
         range = uf_ranges_next(ranges, range)) {
        uint64_t *total = &uf_map_slot_for(&totals, uf_max(range->stream, 1))->number;
        *total += range->size;
        if (*total > most) {
            most = *total;
            *stream = range->stream;
        }
    }
    uf_map_destroy(&totals);
    return status;
}

/* The unit in which a range can be given back. PyTorch does not say which of its two sizes of page
 * an expandable segment has, so 60 MiB is taken for large pages and 6 MiB for small ones. */
static uint64_t unit_of(const uf_range *range, const uf_device_facts *device)
{
    enum { PYTORCH_LARGE_PAGE = 20 << 20, PYTORCH_SMALL_PAGE = 2 << 20 };
    if (!range->paged)
        return range->size;
    if (device->placer == UF_PLACED_BY_STITCH && device->page_size)
        return device->page_size;
    return range->size % PYTORCH_LARGE_PAGE ? PYTORCH_SMALL_PAGE : PYTORCH_LARGE_PAGE;
}

/* The address, or the next edge up or down of the handle or other unit that it lies within. */
static uint64_t edge_near(const sweep *s, const uf_range *range, uint64_t address, bool upward)
{
    const uf_range *run = uf_ranges_find(s->handles, address, 1);
    uint64_t unit = run ? run->born : unit_of(range, s->device);
    uint64_t past = (address - (run ? run : range)->address) % unit;
    return past && upward ? uf_plus(address, unit - past) : address - past;
}

/* The bytes of gap `i` that are whole units. */
static uint64_t releasable(const sweep *s, const uf_occupancy *r, size_t i)
{
    return uf_minus(edge_near(s, r->range, uf_gap_end(r, i), false),
                    edge_near(s, r->range, uf_gap_begin(r, i), true));
}

/* A gap is charged to the smaller block beside it: between 1 GiB of weights and a loss of 4 bytes,
 * it is the loss that should not be there. */
static const uf_piece *smaller_neighbour(const uf_occupancy *r, size_t i)
{
    if (i == 0 || i == r->count)
        return &r->pieces[i == 0 ? 0 : i - 1];
    return &r->pieces[r->pieces[i].block->size < r->pieces[i - 1].block->size ? i : i - 1];
}

static void count_gaps(const sweep *s, const uf_occupancy *r)
{
    uf_layout *layout = s->layout;
    bool one_arena = s->device->placer == UF_PLACED_BY_STITCH;
    const uf_piece *last_pin = NULL;
    for (size_t i = 0; i <= r->count; i++) {
        uint64_t size = uf_gap_end(r, i) - uf_gap_begin(r, i);
        if (size == 0)
            continue;
        layout->gaps++;
        layout->gap_bytes += size;
        layout->largest_gap = uf_max(layout->largest_gap, size);
        if (r->range->pool || (!one_arena && r->range->stream != s->stream)) {
            layout->idle[r->range->pool ? UF_IDLE_PRIVATE_POOLS : UF_IDLE_OTHER_STREAM] += size;
            continue;
        }
        uint64_t cached = r->count ? releasable(s, r, i) : size;
        layout->idle[UF_IDLE_CACHED] += cached;
        layout->idle[UF_IDLE_PINNED] += size - cached;
        if (size == cached)
            continue;
        const uf_piece *piece = smaller_neighbour(r, i);
        uf_pin *pin = &s->pins[uf_site_of(s->origins, piece->block->origin)];
        pin->gap_bytes += size - cached;
        pin->bytes += piece == last_pin ? 0 : uf_min(piece->block->size, piece->size);
        pin->blocks += piece != last_pin;
        last_pin = piece;
    }
}

/* Under stitch a pool has no segments of its own: it keeps the holes that its blocks left. Those in
 * the segments of another allocator's pools have been counted already. */
static void count_pool_holes(const uf_state *state, uf_layout *layout)
{
    uint64_t holes = 0;
    for (const uf_range *r = uf_ranges_from(&state->pooled, 0); r;
         r = uf_ranges_next(&state->pooled, r))
        holes += r->size;
    for (size_t i = 0; i < state->blocks.count; i++)
        if (state->blocks.items[i].pool)
            holes = uf_minus(holes, state->blocks.items[i].size + state->blocks.items[i].padding);
    holes = uf_minus(holes, layout->idle[UF_IDLE_PRIVATE_POOLS]);
    uint64_t of_pages = uf_min(holes, layout->idle[UF_IDLE_CACHED]);
    uint64_t of_rest = uf_min(holes - of_pages, layout->idle[UF_IDLE_PINNED]);
    layout->idle[UF_IDLE_CACHED] -= of_pages;
    layout->idle[UF_IDLE_PINNED] -= of_rest;
    layout->idle[UF_IDLE_PRIVATE_POOLS] += of_pages + of_rest;
}

static int most_gap_bytes_first(const void *a, const void *b)
{
    const uf_pin *x = a, *y = b;
    return x->gap_bytes != y->gap_bytes ? uf_order(y->gap_bytes, x->gap_bytes)
                                        : uf_order(x->site, y->site);
}

static uf_status count_idle(sweep *s, const uf_occupancies *occupancies, uint64_t live)
{
    uf_layout *layout = s->layout;
    size_t sites = s->origins->sites.count;
    s->pins = calloc(sites, sizeof *s->pins);
    if (!s->pins)
        return uf_fail_host_memory();
    uint64_t paged = 0;
    for (size_t i = 0; i < occupancies->count; i++) {
        const uf_range *range = occupancies->items[i].range;
        layout->reserved += range->size;
        paged += range->paged ? range->size : 0;
        count_gaps(s, &occupancies->items[i]);
    }
    layout->paged = paged > layout->reserved / 2;
    layout->idle[UF_IDLE_ROUNDING] = uf_minus(layout->reserved - layout->gap_bytes, live);

    uf_status status = UF_OK;
    for (uint32_t site = 0; status == UF_OK && site < sites; site++) {
        s->pins[site].site = site;
        if (s->pins[site].gap_bytes)
            status = uf_array_push(&layout->pins, s->pins[site]);
    }
    free(s->pins);
    uf_array_sort(&layout->pins, most_gap_bytes_first);
    return status;
}

static uf_status read_occupancies(const uf_state *state, const uf_origins *origins,
                                  const uf_layout_options *options, uf_occupancies *occupancies,
                                  uf_layout *layout)
{
    const uf_live_block *request = options->request;
    sweep s = {origins, options->device, &state->handles, request ? request->stream : 0,
               NULL,    layout};
    if (!request)
        UF_TRY(find_main_stream(&state->reserved, &s.stream));
    UF_TRY(count_idle(&s, occupancies, state->live - state->spilled));
    if (options->device->placer == UF_PLACED_BY_STITCH)
        count_pool_holes(state, layout);
    const uf_occupancy *blocked = NULL;
    if (request && options->find_blocker && request->size > layout->largest_gap)
        blocked = uf_blocker_find(occupancies, request, options->unreserved, &layout->blocker);
    uf_gap_map_draw(occupancies, blocked, layout);
    return UF_OK;
}

uf_status uf_layout_find(const uf_state *state, const uf_origins *origins,
                         const uf_layout_options *options, uf_layout *layout)
{
    *layout = (uf_layout){0};
    uf_pieces pieces = {0};
    uf_occupancies occupancies = {0};
    uf_status status = uf_state_pieces(state, &pieces);
    if (status == UF_OK)
        status = uf_occupancy_find(&state->reserved, &pieces, &occupancies, &layout->known);
    if (status == UF_OK && layout->known)
        status = read_occupancies(state, origins, options, &occupancies, layout);
    free(occupancies.items);
    free(pieces.items);
    return status;
}

void uf_layout_destroy(uf_layout *layout)
{
    free(layout->pins.items);
    *layout = (uf_layout){0};
}
