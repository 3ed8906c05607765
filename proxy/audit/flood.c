#include "proxy/audit/flood.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/audit/record.h"

enum {
    SENDERS_MAX = 512,
    /* Addresses are easy to come by, so strangers cannot take the places that agents need. */
    STRANGERS_MAX = 64,
    AGENT_NAME_SIZE = 128,
    REASONS_MAX = 40,
};

struct tally {
    const char *reason;
    uint64_t count;
};

struct sender {
    char agent[AGENT_NAME_SIZE]; /* empty for a stranger, who is known by `source` */
    struct ip source;
    uint64_t admitted, folded;
    struct buffer first_folded;
    struct tally tallies[REASONS_MAX];
};

struct audit_flood {
    int64_t window_start_ms;
    bool folding;
    size_t count, strangers;
    /* The first stands for all who found no place, and has no allowance. */
    struct sender senders[SENDERS_MAX];
};

struct audit_flood *audit_flood_new(void)
{
    return calloc(1, sizeof(struct audit_flood));
}

void audit_flood_free(struct audit_flood **flood)
{
    for (size_t i = 0; *flood && i < (*flood)->count; i++)
        buffer_release(&(*flood)->senders[i].first_folded);
    free(*flood);
    *flood = NULL;
}

static struct sender *add_sender(struct audit_flood *flood)
{
    struct sender *sender = &flood->senders[flood->count++];
    *sender = (struct sender){.first_folded = AUDIT_BODY_BUFFER};
    return sender;
}

static struct sender *find_sender(struct audit_flood *flood, const struct audit_request *request)
{
    /* Anyone can claim a name, and would then have that agent's own refusals folded. */
    const char *name = request->reason == REASON_UNAUTHENTICATED ? NULL : request->agent;
    struct slice agent = slice_take(slice_of(name), AGENT_NAME_SIZE - 1);
    for (size_t i = 1; i < flood->count; i++) {
        struct sender *sender = &flood->senders[i];
        if (slice_equal(agent, slice_of(sender->agent)) &&
            (agent.length || ip_equal(&sender->source, &request->client.ip)))
            return sender;
    }
    if (flood->count == SENDERS_MAX || (!agent.length && flood->strangers == STRANGERS_MAX))
        return flood->senders;
    struct sender *sender = add_sender(flood);
    sender->source = request->client.ip;
    if (agent.length)
        memcpy(sender->agent, agent.data, agent.length);
    else
        flood->strangers++;
    return sender;
}

/* So that a leak attempt cannot be hidden in a flood of harmless refusals. */
static void tally_reason(struct sender *sender, const char *reason)
{
    for (struct tally *tally = sender->tallies; tally < sender->tallies + REASONS_MAX; tally++) {
        if (!tally->reason || strcmp(tally->reason, reason) == 0) {
            *tally = (struct tally){reason, tally->count + 1};
            return;
        }
    }
}

bool audit_flood_admit(struct audit_flood *flood, const struct audit_request *request,
                       int64_t steady_ms)
{
    if (!flood->count) {
        flood->window_start_ms = steady_ms;
        add_sender(flood)->admitted = AUDIT_FLOOD_RECORDS_MAX;
    }
    struct sender *sender = find_sender(flood, request);
    if (sender->admitted < AUDIT_FLOOD_RECORDS_MAX) {
        sender->admitted++;
        return true;
    }
    if (!sender->folded++) {
        struct audit_request first = *request;
        if (sender == flood->senders)
            first.detail = "the count includes other agents or sources";
        audit_record_request(&sender->first_folded, &first);
    }
    if (request->reason != REASON_NONE)
        tally_reason(sender, reason_name(request->reason));
    flood->folding = true;
    return false;
}

static void add_counts(struct sender *sender)
{
    struct buffer *body = &sender->first_folded;
    buffer_printf(body, ",\"count\":%" PRIu64 ",\"reasons\":{", sender->folded);
    for (size_t i = 0; i < REASONS_MAX && sender->tallies[i].reason; i++)
        buffer_printf(body, "%s\"%s\":%" PRIu64, i ? "," : "", sender->tallies[i].reason,
                      sender->tallies[i].count);
    buffer_append_byte(body, '}');
}

void audit_flood_settle(struct audit_flood *flood, int64_t steady_ms, audit_flood_sink *sink,
                        void *context)
{
    if (steady_ms < flood->window_start_ms + AUDIT_FLOOD_WINDOW_MS)
        return;
    for (struct sender *sender = flood->senders; sender < flood->senders + flood->count; sender++) {
        if (sender->folded) {
            add_counts(sender);
            if (!sender->first_folded.failed)
                sink(context, buffer_view(&sender->first_folded));
        }
        buffer_release(&sender->first_folded);
    }
    flood->count = flood->strangers = 0;
    flood->folding = false;
}

bool audit_flood_is_folding(const struct audit_flood *flood)
{
    return flood->folding;
}
