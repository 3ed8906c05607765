#include "proxy/audit/files/file_set.h"

#include <string.h>
#include <sys/param.h>

enum {
    /* Less than this is read faster than it is halved. */
    HALVING_MIN = 32 * 1024
};

void audit_survey_release(struct audit_survey *survey)
{
    audit_catalog_release(&survey->files);
    audit_catalog_release(&survey->known);
}

void audit_survey_set_period(struct audit_survey *survey, int64_t since_ms, int64_t until_ms)
{
    survey->since_ms = since_ms;
    survey->until_ms = until_ms;
    audit_stamp_time(since_ms, survey->since);
    audit_stamp_time(until_ms, survey->until);
    survey->bytes_done = survey->bytes_due = 0;
    for (size_t i = 0; i < survey->files.count; i++) {
        if (audit_survey_needs(survey, &survey->files.entries[i], false))
            survey->bytes_due += survey->files.entries[i].size;
    }
}

bool audit_survey_wants(const struct audit_survey *survey, const char *id, const char *time)
{
    return strcmp(time, survey->since) >= 0 && strcmp(time, survey->until) < 0 &&
           (!survey->query->id || slice_equal_nocase(slice_of(id), slice_of(survey->query->id)));
}

static struct audit_span span_of(const struct audit_survey *survey, const struct audit_entry *file)
{
    const struct audit_entry *known = audit_catalog_find(&survey->known, &file->name);
    return known && known->span.latest_ms ? known->span : (struct audit_span){0, INT64_MAX};
}

bool audit_survey_needs(const struct audit_survey *survey, const struct audit_entry *file,
                        bool awaits_ends)
{
    struct audit_span span = span_of(survey, file);
    if (awaits_ends)
        return span.earliest_ms - AUDIT_ID_SLACK_MS < survey->until_ms;
    return span.earliest_ms < survey->until_ms && span.latest_ms >= survey->since_ms;
}

/* Moves `*offset` to the start of the next line, and says when that was written. */
static bool probe(struct audit_source *source, const struct audit_name *name, uint64_t *offset,
                  int64_t *written_ms)
{
    struct error ignored; /* whoever reads on from an earlier place meets it again */
    struct slice text;
    if (*offset && audit_source_read(source, name, offset, &text, &ignored) != AUDIT_READ_LINE)
        return false;
    uint64_t end = *offset;
    return audit_source_read(source, name, &end, &text, &ignored) == AUDIT_READ_LINE &&
           audit_time_parse(audit_line_written(text), written_ms);
}

/* 0, or the start of one of the last lines to be written before this time. */
static uint64_t search(struct audit_source *source, const struct audit_name *name, int64_t time_ms)
{
    uint64_t low = 0;
    for (uint64_t high = audit_source_size(source, name); low + HALVING_MIN < high;) {
        uint64_t middle = low + (high - low) / 2;
        uint64_t line = middle;
        int64_t written_ms = 0;
        if (probe(source, name, &line, &written_ms) && written_ms < time_ms)
            low = line;
        else
            high = middle;
    }
    return low;
}

static bool has_our_format(struct audit_source *source, const struct audit_name *name)
{
    struct error ignored;
    struct slice text;
    struct audit_header header;
    return audit_source_read(source, name, &(uint64_t){0}, &text, &ignored) == AUDIT_READ_LINE &&
           audit_header_parse(text, &header, &ignored);
}

/* A record is written after it arrives, unless the clock steps back in between. */
uint64_t audit_survey_entrance(const struct audit_survey *survey, struct audit_source *source,
                               const struct audit_entry *file)
{
    if (span_of(survey, file).earliest_ms >= survey->since_ms ||
        !has_our_format(source, &file->name))
        return 0;
    return search(source, &file->name, survey->since_ms - AUDIT_CLOCK_STEP_MAX_MS);
}

static int64_t step_back_in_chain(const struct audit_survey *survey, size_t start, size_t end,
                                  int64_t time_ms, uint64_t stride)
{
    SCOPED(audit_source_release)
    struct audit_source source = {.folder = home_audit_path(survey->home)};
    while (end-- > start) {
        const struct audit_entry *file = &survey->files.entries[end];
        if (span_of(survey, file).earliest_ms >= time_ms)
            continue;
        uint64_t offset = search(&source, &file->name, time_ms);
        uint64_t step = MIN(offset, stride);
        offset -= step;
        stride -= step;
        int64_t written_ms = 0;
        if (!stride && probe(&source, &file->name, &offset, &written_ms) && written_ms < time_ms)
            return written_ms;
    }
    return 0;
}

int64_t audit_survey_step_back(const struct audit_survey *survey, int64_t time_ms, uint64_t stride)
{
    int64_t nearest_ms = 0;
    for (size_t start = 0, end = 0; start < survey->files.count; start = end) {
        end = audit_catalog_chain_end(&survey->files, start);
        int64_t reached_ms = step_back_in_chain(survey, start, end, time_ms, stride);
        nearest_ms = MAX(nearest_ms, reached_ms);
    }
    return nearest_ms;
}
