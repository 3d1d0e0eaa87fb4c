/* The replay of PyTorch's expandable segments, beside figures from PyTorch's own allocator. */
#include "alloc/replay/expandable.h"
#include "tests/support/heaps.h"
#include "tools/import/input.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t peak_in(const uf_demand *demand, uint64_t capacity)
{
    uint64_t peak;
    assert_ok(uf_expandable_replay(demand, capacity, &peak));
    return peak;
}

static void check_trace(const char *name, uint64_t peak, uint64_t smallest)
{
    char path[256];
    uf_history *history;
    uf_demand demand;
    uint64_t ours;
    snprintf(path, sizeof path, "tests/traces/%s.csv.gz", name);
    assert_ok(input_open(path, &history));
    assert_ok(uf_demand_init(&demand, false));
    assert_ok(uf_demand_load(&demand, history, 0, UF_UNKNOWN));
    assert_int_equal(peak_in(&demand, UF_AUTO), peak);
    assert_ok(uf_expandable_smallest(&demand, &ours));
    /* PyTorch's own figure moves by as much with the driver's addresses. */
    assert_in_range(ours, smallest - smallest / 400, smallest + smallest / 400);
    assert_int_equal(peak_in(&demand, ours - 2 * UF_MIB), UF_AUTO);
    uf_demand_destroy(&demand);
    uf_history_close(history);
}

static void the_traces_need_what_they_do_under_pytorch(void **state)
{
    (void)state;
    FILE *table = fopen("tests/traces/pytorch.tsv", "re");
    assert_non_null(table);
    int checked = 0;
    for (char line[512]; fgets(line, sizeof line, table);) {
        char *cells[7], *rest = line;
        for (size_t i = 0; i < UF_COUNT(cells); i++)
            cells[i] = strsep(&rest, "\t");
        if (strcmp(cells[1], "expandable_segments:True") != 0)
            continue;
        check_trace(cells[0], strtoull(cells[4], NULL, 10), strtoull(cells[6], NULL, 10));
        checked++;
    }
    fclose(table);
    assert_int_equal(checked, 5);
}

static void add(uf_demand *demand, uf_event event)
{
    assert_ok(uf_demand_add(demand, &event));
}

/* Takes and frees one large page. */
static void use_a_page(uf_demand *demand, uint64_t stream, uint16_t pool)
{
    add(demand,
        (uf_event){
            .kind = UF_EVENT_ALLOC, .id = 1, .size = 15 * UF_MIB, .stream = stream, .pool = pool});
    add(demand, (uf_event){.kind = UF_EVENT_FREE, .id = 1, .stream = stream});
}

static void a_stream_gives_up_its_pages_and_a_graph_does_not(void **state)
{
    (void)state;
    uf_demand demand;
    uint64_t smallest;
    assert_ok(uf_demand_init(&demand, false));
    use_a_page(&demand, 1, 0);
    use_a_page(&demand, 2, 0);
    assert_int_equal(peak_in(&demand, UF_AUTO), 40 * UF_MIB);
    assert_int_equal(peak_in(&demand, 20 * UF_MIB), 20 * UF_MIB);

    add(&demand, (uf_event){.kind = UF_EVENT_TRIM});
    use_a_page(&demand, 1, 1);
    use_a_page(&demand, 1, 0);
    assert_ok(uf_expandable_smallest(&demand, &smallest));
    assert_int_equal(smallest, 40 * UF_MIB);

    add(&demand, (uf_event){.kind = UF_EVENT_POOL_RELEASE, .pool = 1});
    use_a_page(&demand, 2, 0);
    assert_int_equal(peak_in(&demand, 40 * UF_MIB), 40 * UF_MIB);
    uf_demand_destroy(&demand);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_traces_need_what_they_do_under_pytorch),
        cmocka_unit_test(a_stream_gives_up_its_pages_and_a_graph_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
