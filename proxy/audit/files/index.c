#include "proxy/audit/files/index.h"

#include <string.h>
#include <sys/param.h>

enum side {
    LOWEST = -1,
    HIGHEST = 1
};

/* Times and ids have a fixed width, and sort as text. */
static void keep(char *extreme, size_t size, enum side side, struct slice text)
{
    if (text.length != size - 1)
        return;
    int order = memcmp(text.data, extreme, text.length);
    if (!*extreme || (side == LOWEST ? order < 0 : order > 0))
        slice_copy(extreme, text);
}

static void take_line(struct audit_gauge *gauge, struct slice text)
{
    enum audit_kind kind = audit_kind_of(text);
    if (kind == AUDIT_KIND_END) {
        keep(gauge->first_id, sizeof gauge->first_id, LOWEST, audit_line_id(text));
        return;
    }
    struct slice time = kind == AUDIT_KIND_FILE ? audit_line_written(text) : audit_line_time(text);
    keep(gauge->earliest, sizeof gauge->earliest, LOWEST, time);
    keep(gauge->latest, sizeof gauge->latest, HIGHEST, time);
}

enum audit_read audit_gauge_read(struct audit_gauge *gauge, struct audit_source *source,
                                 uint64_t budget, struct error *error)
{
    for (uint64_t start = gauge->offset; gauge->offset - start < budget;) {
        struct slice text;
        enum audit_read read =
            audit_source_read(source, &gauge->name, &gauge->offset, &text, error);
        if (read != AUDIT_READ_LINE)
            return read == AUDIT_READ_TORN ? AUDIT_READ_END : read;
        take_line(gauge, text);
    }
    return AUDIT_READ_LINE;
}

struct audit_span audit_gauge_span(const struct audit_gauge *gauge)
{
    struct audit_span span;
    int64_t id_ms = INT64_MAX;
    if (!audit_time_parse(slice_of(gauge->earliest), &span.earliest_ms) ||
        !audit_time_parse(slice_of(gauge->latest), &span.latest_ms) ||
        (*gauge->first_id && !audit_id_time(slice_of(gauge->first_id), &id_ms)))
        return (struct audit_span){0};
    span.earliest_ms = MIN(span.earliest_ms, id_ms);
    return span;
}
