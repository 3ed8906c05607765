#include "proxy/cli/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "proxy/base/clock.h"

enum {
    PATIENCE_MS = 500,
    REDRAW_MS = 100,
};

static void draw(void *context, uint64_t done, uint64_t total)
{
    struct progress_line *line = context;
    int64_t now_ms = clock_steady_ms();
    if (now_ms < line->due_ms || !total)
        return;
    (void)fprintf(stderr, "\r%s: %" PRIu64 "%%\033[K", line->activity, done * 100 / total);
    line->is_shown = true;
    line->due_ms = now_ms + REDRAW_MS;
}

struct audit_progress progress_line_start(struct progress_line *line, const char *activity)
{
    *line = (struct progress_line){.activity = activity, .due_ms = clock_steady_ms() + PATIENCE_MS};
    return (struct audit_progress){isatty(STDERR_FILENO) ? draw : NULL, line};
}

void progress_line_erase(struct progress_line *line)
{
    if (line->is_shown)
        (void)fputs("\r\033[K", stderr);
    line->is_shown = false;
}

void progress_line_end(struct progress_line *line)
{
    progress_line_erase(line);
    line->due_ms = INT64_MAX;
}
