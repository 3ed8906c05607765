/* The report of `doctor`, and its checks of the machine. */
#pragma once

#include "proxy/cli/output.h"
#include "proxy/server/listener.h"

enum health {
    HEALTH_OK,
    HEALTH_WARNING, /* works today, or matters only to some uses */
    HEALTH_PROBLEM,
};

struct checkup {
    struct buffer text;
    struct json_writer json; /* the same, as members of an array */
    struct buffer json_text;
    bool has_problem;
};

/* `remedy` is NULL for what is in order. */
void checkup_note(struct checkup *checkup, const char *check, enum health health,
                  const char *remedy, const char *format, ...) PRINTF_LIKE(5, 6);

void checkup_disk(struct checkup *checkup, const char *path);
void checkup_listener(struct checkup *checkup, const struct listener_plan *plan);
void checkup_namespaces(struct checkup *checkup);
