#include "proxy/audit/files/index.h"

#include <string.h>
#include <sys/param.h>

enum {
    STEP_SIZE = 8 << 20
};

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

/* Only upward, so that a file which yields no span is not tried again and again. */
static bool choose_file(struct audit_indexer *indexer, const struct home *home,
                        const struct audit_name *current)
{
    SCOPED(audit_catalog_release) struct audit_catalog known = {0};
    struct error ignored;
    if (!audit_catalog_from_store(&known, home, &ignored))
        return false;
    for (size_t i = 0; i < known.count; i++) {
        const struct audit_name *name = &known.entries[i].name;
        if (audit_same_chain(name, current) && name->number < current->number &&
            name->number > indexer->gauge.name.number && !known.entries[i].span.latest_ms) {
            indexer->gauge = (struct audit_gauge){.name = *name};
            return true;
        }
    }
    return false;
}

bool audit_indexer_step(struct audit_indexer *indexer, const struct home *home,
                        const struct audit_name *current)
{
    if (!indexer->is_done && !indexer->is_gauging)
        indexer->is_done = !choose_file(indexer, home, current);
    if (indexer->is_done)
        return false;
    struct error ignored; /* without its span, a file is only slower to search */
    indexer->source.folder = home_audit_path(home);
    enum audit_read read = audit_gauge_read(&indexer->gauge, &indexer->source, STEP_SIZE, &ignored);
    indexer->is_gauging = read == AUDIT_READ_LINE;
    if (!indexer->is_gauging)
        audit_source_release(&indexer->source);
    return read != AUDIT_READ_END ||
           audit_catalog_save_span(home, &indexer->gauge.name, audit_gauge_span(&indexer->gauge),
                                   &ignored);
}

void audit_indexer_restart(struct audit_indexer *indexer)
{
    indexer->is_done = false;
}

void audit_indexer_release(struct audit_indexer *indexer)
{
    audit_source_release(&indexer->source);
}
