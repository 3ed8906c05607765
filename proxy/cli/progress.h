/* A line on stderr that shows how far long work has come. Short work, and a pipe, show nothing. */
#pragma once

#include <stdbool.h>

#include "proxy/audit/files/progress.h"

struct progress_line {
    const char *activity; /* "Verifying" */
    int64_t due_ms;
    bool is_shown;
};

/* The line must outlive what is returned. */
struct audit_progress progress_line_start(struct progress_line *line, const char *activity);
/* Call it before printing anything else. The line may come back afterwards. */
void progress_line_erase(struct progress_line *line);
/* The same, for good. */
void progress_line_end(struct progress_line *line);
