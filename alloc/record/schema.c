#include "alloc/record/schema.h"

#include "alloc/history/history.h"

static const char *const sources[] = {
    [UF_SOURCE_HEAP] = "heap",
    [UF_SOURCE_SNAPSHOT] = "snapshot",
    [UF_SOURCE_TRACE] = "trace",
    [UF_SOURCE_REPLAY] = "replay",
};

static const char *const device_kinds[] = {
    [UF_DEVICE_AUTO] = "unknown",
    [UF_DEVICE_CUDA] = "cuda",
    [UF_DEVICE_HOST] = "host",
    [UF_DEVICE_DRY] = "dry",
};

static const char *const placers[] = {
    [UF_PLACED_BY_STITCH] = "stitch",   [UF_PLACED_BY_CACHING] = "caching",
    [UF_PLACED_BY_PYTORCH] = "pytorch", [UF_PLACED_BY_PYTORCH_EXPANDABLE] = "pytorch_expandable",
    [UF_PLACED_BY_NOBODY] = "none",
};

static const char *const event_kinds[] = {
    [UF_EVENT_ALLOC] = "alloc",
    [UF_EVENT_FREE] = "free",
    [UF_EVENT_USE] = "use",
    [UF_EVENT_STEP] = "step",
    [UF_EVENT_OOM] = "oom",
    [UF_EVENT_SEGMENT_ALLOC] = "segment_alloc",
    [UF_EVENT_SEGMENT_FREE] = "segment_free",
    [UF_EVENT_PAGES_MAP] = "pages_map",
    [UF_EVENT_PAGES_UNMAP] = "pages_unmap",
    [UF_EVENT_VIEW_MAP] = "view_map",
    [UF_EVENT_VIEW_UNMAP] = "view_unmap",
    [UF_EVENT_TRIM] = "trim",
    [UF_EVENT_STREAM_RELEASE] = "stream_release",
    [UF_EVENT_POOL_BEGIN] = "pool_begin",
    [UF_EVENT_POOL_END] = "pool_end",
    [UF_EVENT_POOL_RELEASE] = "pool_release",
    [UF_EVENT_FREE_REQUESTED] = "free_requested",
    [UF_EVENT_SPILL] = "spill",
};

const uf_vocabulary uf_source_words = {sources, UF_COUNT(sources)};
const uf_vocabulary uf_device_kind_words = {device_kinds, UF_COUNT(device_kinds)};
const uf_vocabulary uf_placer_words = {placers, UF_COUNT(placers)};
const uf_vocabulary uf_event_kind_words = {event_kinds, UF_COUNT(event_kinds)};

/* SQLite keeps this text, so the layout and comments are what `.schema` shows. */
static const char tables[] =
    "CREATE TABLE recording ( -- one row\n"
    "  written_by TEXT, source TEXT, command TEXT,\n"
    "  complete INTEGER, -- 0: cut short, or still being written\n"
    "  prologue INTEGER, placement_at_end INTEGER);\n"
    "CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;\n"
    "CREATE TABLE devices (\n"
    "  id INTEGER PRIMARY KEY,\n"
    "  device INTEGER, -- the GPU's ordinal\n"
    "  kind TEXT, policy TEXT, name TEXT, total INTEGER, capacity INTEGER, user_limit INTEGER,\n"
    "  headroom INTEGER, page_size INTEGER, max_split_size INTEGER, truncated INTEGER);\n"
    "CREATE TABLE labels (id INTEGER PRIMARY KEY, text TEXT);\n"
    "CREATE TABLE modules (scope_id INTEGER PRIMARY KEY, module TEXT);\n"
    "CREATE TABLE frames (id INTEGER PRIMARY KEY, function TEXT, file TEXT, line INTEGER);\n"
    "CREATE TABLE stacks (\n"
    "  stack_id INTEGER, depth INTEGER, frame_id INTEGER,\n"
    "  PRIMARY KEY (stack_id, depth)) WITHOUT ROWID;\n"
    "CREATE TABLE contexts (\n"
    "  id INTEGER PRIMARY KEY, device_id INTEGER, stream INTEGER, pool INTEGER,\n"
    "  stack_id INTEGER, tag_id INTEGER, scope_id INTEGER);\n"
    "CREATE TABLE event_kinds (id INTEGER PRIMARY KEY, name TEXT);\n"
    "CREATE TABLE event_rows ( -- the view `events` spells these out\n"
    "  seq INTEGER PRIMARY KEY, time_ns INTEGER, kind INTEGER, context_id INTEGER, id INTEGER,\n"
    "  address INTEGER, size INTEGER, padding INTEGER, step INTEGER,\n"
    "  partner INTEGER -- rows from an allocation to its free, or back, if written together\n"
    ");\n"
    "CREATE INDEX unpaired ON event_rows (kind, id) WHERE partner = 0 AND kind > 1;\n"
    "CREATE TABLE oom_facts (\n"
    "  seq INTEGER PRIMARY KEY, request INTEGER, live INTEGER, reserved INTEGER,\n"
    "  peak_live INTEGER, peak_reserved INTEGER, device_free INTEGER);\n"
    "CREATE TABLE earlier_limits ( -- `devices` has the last\n"
    "  last_seq INTEGER, device_id INTEGER, capacity INTEGER, user_limit INTEGER,\n"
    "  headroom INTEGER, PRIMARY KEY (last_seq, device_id)) WITHOUT ROWID;\n"
    "CREATE TABLE omission_rows (\n"
    "  first_seq INTEGER PRIMARY KEY, last_seq INTEGER, events INTEGER, ooms INTEGER);\n"
    "CREATE TABLE omitted_sums (\n"
    "  context_id INTEGER PRIMARY KEY, blocks INTEGER, bytes INTEGER, lasting INTEGER,\n"
    "  longest_life INTEGER);\n"
    "CREATE TABLE plans (device_id INTEGER PRIMARY KEY, peak_live INTEGER, fits_stitched "
    "INTEGER);\n"
    "CREATE TABLE plan_shares (\n"
    "  device_id INTEGER, position INTEGER, tag TEXT, bytes INTEGER,\n"
    "  PRIMARY KEY (device_id, position)) WITHOUT ROWID;\n"
    "CREATE TABLE plan_fixes (\n"
    "  device_id INTEGER, position INTEGER, change TEXT, cost TEXT, peak_live INTEGER,\n"
    "  fits INTEGER, exact INTEGER, PRIMARY KEY (device_id, position)) WITHOUT ROWID;\n";

#define NAMED_BY(rows)                                                                             \
    "\n  LEFT JOIN contexts c ON c.id = " rows ".context_id\n"                                     \
    "  LEFT JOIN devices d ON d.id = c.device_id\n"                                                \
    "  LEFT JOIN labels t ON t.id = c.tag_id\n"                                                    \
    "  LEFT JOIN labels s ON s.id = c.scope_id"
#define NAMED_ROWS "  FROM event_rows e" NAMED_BY("e")

/* Joins are LEFT so that SQLite leaves out those that a query does not need. A view finds rare
 * events through the index by repeating the index's condition. */
static const char views[] =
    "CREATE VIEW events AS\n"
    "  SELECT e.seq, e.time_ns, k.name AS kind, d.device, e.id, e.address, e.size, e.padding,\n"
    "    c.stream, c.pool, t.text AS tag, s.text AS scope, e.step, c.stack_id\n" NAMED_ROWS "\n"
    "  LEFT JOIN event_kinds k ON k.id = e.kind;\n"

    "CREATE VIEW blocks AS\n"
    "  SELECT e.id, d.device, c.stream, e.address, e.size, t.text AS tag, s.text AS scope,\n"
    "    e.step, c.stack_id, e.time_ns AS alloc_ns, f.time_ns AS free_ns, e.padding, c.pool,\n"
    "    e.seq AS alloc_seq, f.seq AS free_seq, f.step AS free_step,\n"
    "    fc.stack_id AS free_stack_id, m.module\n" NAMED_ROWS "\n"
    "  LEFT JOIN modules m ON m.scope_id = c.scope_id\n"
    "  LEFT JOIN event_rows f ON f.seq = CASE WHEN e.partner THEN e.seq + e.partner ELSE (\n"
    "    SELECT l.seq FROM event_rows l CROSS JOIN contexts lc ON lc.id = l.context_id\n"
    "    WHERE l.partner = 0 AND l.kind > 1 AND l.kind = 2 AND l.id = e.id\n"
    "      AND lc.device_id = c.device_id) END\n"
    "  LEFT JOIN contexts fc ON fc.id = f.context_id\n"
    "  WHERE e.kind = 1;\n"

    "CREATE VIEW allocations AS\n"
    "  SELECT id, device, stream, address, size, tag, scope, step, stack_id, alloc_ns, free_ns\n"
    "  FROM blocks;\n"

    "CREATE VIEW stack_frames AS\n"
    "  SELECT s.stack_id, s.depth, f.function, f.file, f.line\n"
    "  FROM stacks s JOIN frames f ON f.id = s.frame_id;\n"

    "CREATE VIEW pages AS\n"
    "  SELECT e.seq, e.time_ns, d.device, e.step, k.name AS kind, e.address, e.size,\n"
    "    CASE e.kind WHEN 10 THEN e.id END AS home,\n"
    "    CASE WHEN e.kind IN (6, 8) THEN e.size WHEN e.kind IN (7, 9) THEN -e.size ELSE 0 END\n"
    "      AS reserved_change\n" NAMED_ROWS "\n"
    "  LEFT JOIN event_kinds k ON k.id = e.kind\n"
    "  WHERE e.partner = 0 AND e.kind > 1 AND e.kind IN (6, 7, 8, 9, 10, 11) ORDER BY +e.seq;\n"

    "CREATE VIEW steps AS\n"
    "  SELECT d.device, e.step,\n"
    "    CASE WHEN e.step - lag(e.step) OVER before > 1 THEN NULL\n"
    "      ELSE lag(e.time_ns, 1, 0) OVER before END AS start_ns,\n"
    "    e.time_ns AS end_ns, e.seq AS end_seq\n" NAMED_ROWS "\n"
    "  WHERE e.partner = 0 AND e.kind > 1 AND e.kind = 4\n"
    "  WINDOW before AS (PARTITION BY c.device_id ORDER BY e.seq);\n"

    "CREATE VIEW ooms AS\n"
    "  SELECT o.seq, e.time_ns, e.device, e.step, o.request, o.live, o.reserved, o.peak_live,\n"
    "    o.peak_reserved, o.device_free, e.stream, e.tag, e.scope, e.stack_id\n"
    "  FROM oom_facts o CROSS JOIN events e ON e.seq = o.seq;\n"

    "CREATE VIEW planned_memory AS\n"
    "  SELECT d.device, p.peak_live, p.fits_stitched, s.tag, s.bytes\n"
    "  FROM plans p JOIN devices d ON d.id = p.device_id\n"
    "  LEFT JOIN plan_shares s ON s.device_id = p.device_id;\n"

    "CREATE VIEW planned_fixes AS\n"
    "  SELECT d.device, f.change, f.cost, f.peak_live, f.fits, f.exact\n"
    "  FROM plan_fixes f JOIN devices d ON d.id = f.device_id;\n";

static const char omission_views[] =
    "CREATE VIEW omissions AS\n"
    "  SELECT o.first_seq, o.last_seq, b.step + (b.kind = 4) AS first_step, a.step AS last_step,\n"
    "    b.time_ns AS start_ns, a.time_ns AS end_ns, o.events, o.ooms\n"
    "  FROM omission_rows o\n"
    "  LEFT JOIN event_rows b ON b.seq = o.first_seq - 1\n"
    "  LEFT JOIN event_rows a ON a.seq = o.last_seq + 1;\n"

    "CREATE VIEW omitted_blocks AS\n"
    "  SELECT d.device, c.stream, c.pool, t.text AS tag, s.text AS scope, c.stack_id, o.blocks,\n"
    "    o.bytes, o.lasting, o.longest_life\n"
    "  FROM omitted_sums o" NAMED_BY("o") ";\n";

const char *const uf_schema[] = {tables, views, omission_views, NULL};

/* OR FAIL spares SQLite a journal for each statement, and leaving `seq` out spares it a search. */
#define INTO_EVENTS                                                                                \
    "INSERT OR FAIL INTO event_rows "                                                              \
    "(time_ns, kind, context_id, id, address, size, padding, step, partner) VALUES "
#define EVENT_ROW "(?,?,?,?,?,?,?,?,?)"
#define TIMES_4(row) row "," row "," row "," row

const char *const uf_statement_text[UF_STATEMENT_COUNT] = {
    [UF_PUT_RECORDING] = ("INSERT INTO recording VALUES ('unfrag " UF_VERSION "',?,?,0,0,?)"),
    [UF_SET_PROLOGUE] = "UPDATE recording SET prologue = ?",
    [UF_SET_COMPLETE] = "UPDATE recording SET complete = ?",
    [UF_PUT_KIND] = "INSERT INTO event_kinds VALUES (?,?)",
    [UF_PUT_NOTE] = "INSERT OR REPLACE INTO notes VALUES (?,?)",
    [UF_PUT_DEVICE] = "INSERT OR REPLACE INTO devices VALUES (?,?,?,?,?,?,?,?,?,?,?,?)",
    [UF_PUT_LABEL] = "INSERT OR IGNORE INTO labels VALUES (?,?)",
    [UF_PUT_MODULE] = "INSERT INTO modules VALUES (?,?)",
    [UF_PUT_FRAME] = "INSERT INTO frames VALUES (?,nullif(?,''),nullif(?,''),?)",
    [UF_PUT_STACK_ENTRY] = "INSERT INTO stacks VALUES (?,?,?)",
    [UF_PUT_CONTEXT] = "INSERT INTO contexts VALUES (?,?,?,?,?,?,?)",
    [UF_PUT_OOM] = "INSERT INTO oom_facts VALUES (?,?,?,?,?,?,?)",
    [UF_PUT_PLAN] = "INSERT OR REPLACE INTO plans VALUES (?,?,?)",
    [UF_DROP_SHARES] = "DELETE FROM plan_shares WHERE device_id = ?",
    [UF_DROP_FIXES] = "DELETE FROM plan_fixes WHERE device_id = ?",
    [UF_PUT_SHARE] = "INSERT INTO plan_shares VALUES (?,?,?,?)",
    [UF_PUT_FIX] = "INSERT INTO plan_fixes VALUES (?,?,?,?,?,?,?)",
    [UF_PUT_EVENT] = (INTO_EVENTS EVENT_ROW),
    [UF_PUT_EVENTS] = (INTO_EVENTS TIMES_4(TIMES_4(TIMES_4(EVENT_ROW)))),
    /* Of several changes between two events, the first tells what the earlier event saw. */
    [UF_PUT_LIMITS] = "INSERT OR IGNORE INTO earlier_limits VALUES (?,?,?,?,?)",
    [UF_PUT_ROW] = "INSERT INTO event_rows VALUES (?,?,?,?,?,?,?,0,?,0)",
    [UF_GET_ROWS] = ("SELECT seq, time_ns, kind, context_id, id, address, size, step "
                     "FROM event_rows WHERE seq BETWEEN ? AND ?"),
    [UF_DROP_ROWS] = "DELETE FROM event_rows WHERE seq BETWEEN ? AND ?",
    [UF_DROP_OOMS] = "DELETE FROM oom_facts WHERE seq BETWEEN ? AND ?",
    [UF_DROP_LIMITS] = ("DELETE FROM earlier_limits WHERE last_seq BETWEEN ?1 AND ?2 "
                        "AND (last_seq, device_id) NOT IN (SELECT min(last_seq), device_id "
                        "FROM earlier_limits WHERE last_seq BETWEEN ?1 AND ?2 GROUP BY device_id)"),
    [UF_JOIN_OMISSIONS] = ("INSERT OR REPLACE INTO omission_rows "
                           "SELECT min(first_seq), max(last_seq), sum(events), sum(ooms) FROM ("
                           "SELECT * FROM omission_rows WHERE first_seq <= ?2 + 1 "
                           "AND last_seq >= ?1 - 1 UNION ALL VALUES (?1,?2,?3,?4))"),
    [UF_DROP_JOINED] = ("DELETE FROM omission_rows AS o WHERE EXISTS (SELECT 1 FROM omission_rows "
                        "WHERE first_seq < o.first_seq AND last_seq >= o.last_seq)"),
    [UF_ADD_OMITTED] = ("INSERT INTO omitted_sums VALUES (?1,?2,?3,?4,?5) ON CONFLICT (context_id) "
                        "DO UPDATE SET blocks = blocks + ?2, bytes = bytes + ?3, "
                        "lasting = lasting + ?4, longest_life = max(longest_life, ?5)"),
    [UF_COUNT_PAGES] = "PRAGMA page_count",
    [UF_COUNT_FREE_PAGES] = "PRAGMA freelist_count",
};
