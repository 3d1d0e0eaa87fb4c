#include "tools/commands/timeline/follow.h"

#include "alloc/base/error.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum {
    /* A long recording is slow to read, and the job needs the processor more. */
    PAUSE_FACTOR = 4,
    /* A busy recorder may overtake a reader now and then. */
    MOST_FAILURES = 3,
};

typedef struct {
    char *text;
    bool running;
} frame;

static uf_status draw_frame(follow_draw_fn *draw, const void *context, size_t rows, frame *out)
{
    size_t length;
    timeline_output output = {.file = open_memstream(&out->text, &length), .rows = rows};
    if (!output.file)
        return uf_fail_host_memory();
    uf_status status = draw(context, &output);
    out->running = output.running;
    return fclose(output.file) != 0 ? uf_fail_host_memory() : status;
}

static size_t count_lines(const char *text)
{
    size_t lines = 0;
    for (; *text; text++)
        lines += *text == '\n';
    return lines;
}

/* Lowers the chart until it fits the screen, or is as low as it goes. */
static uf_status draw_to_fit(follow_draw_fn *draw, const void *context, size_t *rows, frame *out)
{
    struct winsize screen = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen);
    for (;; *rows -= TIMELINE_ROW_STEP) {
        UF_TRY(draw_frame(draw, context, *rows, out));
        if (screen.ws_row == 0 || count_lines(out->text) < screen.ws_row ||
            *rows == TIMELINE_ROW_STEP)
            return UF_OK;
        free(out->text);
        out->text = NULL;
    }
}

/* Each line is overwritten and its rest erased, since clearing the screen first would flicker. */
static void show(const char *text)
{
    const char *terminal = getenv("TERM");
    if (!isatty(STDOUT_FILENO) || (terminal && strcmp(terminal, "dumb") == 0)) {
        printf("%s\n", text);
        return;
    }
    fputs("\033[H", stdout);
    for (; *text; text++)
        printf(*text == '\n' ? "\033[K%c" : "%c", *text);
    fputs("\033[J", stdout);
}

uf_status follow_job(follow_draw_fn *draw, const void *context)
{
    frame shown = {0};
    size_t rows = TIMELINE_ROWS;
    uf_status status = UF_OK;
    for (int failures = 0;;) {
        clock_t start = clock();
        frame next = {0};
        status = draw_to_fit(draw, context, &rows, &next);
        failures = status == UF_OK ? 0 : failures + 1;
        if (status == UF_OK) {
            if (!shown.text || strcmp(shown.text, next.text) != 0)
                show(next.text);
            frame earlier = shown;
            shown = next;
            next = earlier;
        }
        free(next.text);
        if (fflush(stdout) != 0 || !shown.running || failures == MOST_FAILURES)
            break;
        sleep(1 + (unsigned)((clock() - start) * PAUSE_FACTOR / CLOCKS_PER_SEC));
    }
    free(shown.text);
    return status;
}
