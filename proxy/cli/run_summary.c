#include "proxy/cli/run_summary.h"

#include <string.h>

#include "proxy/base/text.h"

enum {
    LINE_LENGTH_MAX = 4096
};

static void name_once(struct summary *summary, const struct summary_entry *entry)
{
    for (size_t i = 0; i < summary->named_count; i++) {
        if (summary->named[i].reason == entry->reason &&
            strcmp(summary->named[i].place, entry->place) == 0)
            return;
    }
    if (summary->named_count < SUMMARY_NAMED_MAX) {
        summary->named[summary->named_count++] = *entry;
        return;
    }
    summary->has_more = true;
    /* A command must not be able to bury a leak under harmless refusals. */
    if (entry->reason == REASON_SECRET_LEAK)
        summary->named[SUMMARY_NAMED_MAX - 1] = *entry;
}

void summary_note(void *context, const struct audit_request *request)
{
    if (request->verdict != VERDICT_REFUSED)
        return;
    struct summary_entry entry = {.place = "no host", .reason = request->reason};
    const struct destination *to = request->destination;
    if (to)
        authority_format(&to->host, to->port == scheme_default_port(to->scheme) ? 0 : to->port,
                         entry.place);
    struct summary *summary = context;
    pthread_mutex_lock(&summary->lock);
    if (slice_equal(slice_of(request->protocol), SLICE("DNS")))
        summary->lookups++;
    else
        summary->requests++;
    name_once(summary, &entry);
    pthread_mutex_unlock(&summary->lock);
}

static void append_count(struct buffer *line, size_t count, const char *noun)
{
    if (count)
        buffer_printf(line, "%s%zu %s%s", buffer_length(line) ? " and " : "", count, noun,
                      count == 1 ? "" : "s");
}

void summary_print(const struct summary *summary, const char *agent)
{
    if (!summary->named_count)
        return;
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(LINE_LENGTH_MAX);
    append_count(&line, summary->requests, "request");
    append_count(&line, summary->lookups, "lookup");
    for (size_t i = 0; i < summary->named_count; i++)
        buffer_printf(&line, "%s %s (%s)", i ? "," : ":", summary->named[i].place,
                      reason_name(summary->named[i].reason));
    text_notice("refused %s%s; see 'coatcheck log --agent %s'", buffer_string(&line),
                summary->has_more ? " and more" : "", agent);
}
