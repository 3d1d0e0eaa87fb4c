/* The page: tools/timeline/viewer and the payload in one file. No text of the input is written as
 * markup. */
#include "tools/timeline/formats.h"
#include "tools/timeline/html_data.h"
#include "tools/timeline/html_ranks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { MOST_RANKS = 16, CARD_COLUMNS = 320 };

// clang-format off
#define MODULES(X) \
    X(addresses) X(app) X(axis) X(block) X(controls) X(device) X(dom) \
    X(flame) X(format) X(gestures) X(groups) X(holders) X(layout) X(modules) X(overview) \
    X(pages) X(pane) X(payload) X(ranks) X(samples) X(travel) X(verdict) X(view)
// clang-format on

#define EMBED(name, file)                                                                          \
    extern const char viewer_##name[] __attribute__((visibility("hidden")));                       \
    __asm__(".pushsection .rodata\n"                                                               \
            "viewer_" #name ": .incbin \"tools/timeline/viewer/" file "\"\n"                       \
            ".byte 0\n"                                                                            \
            ".popsection");
#define EMBED_MODULE(name) EMBED(name, #name ".js")
#define LIST_MODULE(name) {#name, viewer_##name},

EMBED(markup, "page.html")
EMBED(style, "page.css")
MODULES(EMBED_MODULE)

static const struct {
    const char *name, *source;
} modules[] = {MODULES(LIST_MODULE)};

static void write_base64(FILE *file, const unsigned char *bytes, size_t length)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < length; at += 3) {
        size_t taken = uf_min(3, length - at);
        uint32_t bits = 0;
        for (size_t i = 0; i < taken; i++)
            bits |= (uint32_t)bytes[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            putc_unlocked(i <= taken ? digits[bits >> (18 - 6 * i) & 63] : '=', file);
    }
}

/* An import map lets the modules import each other by name, with no bundler. */
static void write_modules(FILE *file)
{
    fputs("<script type=\"importmap\">{\"imports\": {", file);
    for (size_t i = 0; i < UF_COUNT(modules); i++) {
        fprintf(file, "%s\n\"%s.js\": \"data:text/javascript;base64,", i ? "," : "",
                modules[i].name);
        write_base64(file, (const unsigned char *)modules[i].source, strlen(modules[i].source));
        fputc('"', file);
    }
    fputs("}}</script>\n<script type=\"module\">import \"app.js\";</script>\n", file);
}

static uf_status write_packed(FILE *file, const char *id, const uf_text *payload)
{
    uLongf length = compressBound(payload->length);
    unsigned char *packed = malloc(length);
    bool done = packed && compress2(packed, &length, (const Bytef *)payload->bytes, payload->length,
                                    Z_DEFAULT_COMPRESSION) == Z_OK;
    if (done) {
        fprintf(file, "<script type=\"application/octet-stream\" id=\"%s\">", id);
        write_base64(file, packed, length);
        fputs("</script>\n", file);
    }
    free(packed);
    return done ? UF_OK : uf_fail_host_memory();
}

static uf_status write_payload(timeline_output *out, const char *id, const timeline *t)
{
    uf_text payload = {0};
    uf_status status = html_data_make(t, &payload, &out->summarised);
    if (status == UF_OK)
        status = write_packed(out->file, id, &payload);
    free(payload.bytes);
    return status;
}

static void begin_page(FILE *file)
{
    const char *head_end = strstr(viewer_markup, "</head>");
    fprintf(file, "%.*s<style>\n%s</style>\n%s", (int)(head_end - viewer_markup), viewer_markup,
            viewer_style, head_end);
    write_modules(file);
}

#define PAGE_END "</body>\n</html>\n"

uf_status timeline_write_page(const timeline *t, timeline_output *out)
{
    begin_page(out->file);
    UF_TRY(write_payload(out, "payload", t));
    fputs(PAGE_END, out->file);
    return UF_OK;
}

/* Each rank has a payload of its own, which the page unpacks when the rank is opened. */
static uf_status write_rank(void *out, const rank_figures *r, const timeline *t)
{
    char id[32];
    snprintf(id, sizeof id, "payload-%" PRIu64, r->number);
    return write_payload(out, id, t);
}

uf_status timeline_write_job_page(const timeline_job *job, timeline_output *out)
{
    begin_page(out->file);
    rank_columns g;
    uf_text words = {0};
    uf_status status = rank_columns_make(
        job, &(rank_columns_options){MOST_RANKS, CARD_COLUMNS, write_rank, out}, &g);
    if (status == UF_OK)
        status = html_ranks_make(job, &g, &words);
    if (status == UF_OK)
        status = write_packed(out->file, "job", &words);
    fputs(PAGE_END, out->file);
    free(words.bytes);
    rank_columns_destroy(&g);
    return status;
}
