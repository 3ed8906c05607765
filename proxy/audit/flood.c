#include "proxy/audit/flood.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/base/text.h"
#include "proxy/policy/model/action.h"
#include "tokenizer/base/encode.h"

enum {
    /*
     * How many unidentified addresses get an allowance each, since addresses are easy to come by.
     * Agents need no such limit: an operator makes each.
     */
    ADDRESSES_MAX = 64,
    /* A sender can combine the names that it knows in more ways than it should get records. */
    COMBINATIONS_MAX = 64,
    REASONS_MAX = 40,
    KEY_MAX = AUDIT_LINE_MAX,
    /* Actions can make a record large, so each so many bytes of them count as another record. */
    ACTION_BYTES_PER_RECORD = 4096,
};

struct flood_count {
    const char *reason;
    uint64_t count;
};

/*
 * Requests that share an allowance of records, or one folded record. Each sender has a group of its
 * own, for its requests without findings, which also folds those that have no actions either.
 */
struct flood_group {
    char *key; /* first, so that a pointer to a text is a key of the tree */
    struct flood_group *next;
    uint64_t admitted, folded;
    uint64_t combinations; /* of a sender: its folded records with findings or actions */
    struct buffer first_folded;
    struct flood_count counts[REASONS_MAX];
};

struct unnamed_actions {
    char texts[ACTION_KINDS][sizeof "subscription:?"];
    const char *items[ACTION_KINDS];
};

/* The key of all addresses that found no place. */
static const char OTHERS[] = "others";

static void free_group(void *item)
{
    struct flood_group *group = item;
    buffer_release(&group->first_folded);
    free(group->key);
    free(group);
}

void audit_flood_release(struct audit_flood *flood)
{
    tdestroy(flood->tree, free_group);
    buffer_release(&flood->key);
}

static struct flood_group *find_group(struct audit_flood *flood)
{
    const char *key = buffer_string(&flood->key);
    struct flood_group *const *found =
        flood->key.failed ? NULL : tfind(&key, &flood->tree, text_order);
    return found ? *found : NULL;
}

/* NULL without memory. */
static struct flood_group *provide_group(struct audit_flood *flood)
{
    struct flood_group *group = find_group(flood);
    if (group || flood->key.failed)
        return group;
    group = malloc(sizeof *group);
    if (!group)
        return NULL;
    *group =
        (struct flood_group){strdup(buffer_string(&flood->key)), .first_folded = AUDIT_BODY_BUFFER};
    if (!group->key || !tsearch(group, &flood->tree, text_order)) {
        free_group(group);
        return NULL;
    }
    *(flood->last ? &flood->last->next : &flood->first) = group;
    flood->last = group;
    return group;
}

static struct flood_group *provide_sender(struct audit_flood *flood,
                                          const struct audit_request *request)
{
    struct buffer *key = &flood->key;
    buffer_clear(key);
    /* Anyone can claim a name, and would then have that agent's own refusals folded. */
    if (request->reason != REASON_UNAUTHENTICATED && request->agent && *request->agent) {
        buffer_printf(key, "agent %s", request->agent);
        return provide_group(flood);
    }
    const struct ip *source = &request->client.ip;
    hex_encode(key, (struct slice){(const char *)source->bytes, sizeof source->bytes});
    if (!find_group(flood) && flood->addresses++ >= ADDRESSES_MAX) {
        buffer_clear(key);
        buffer_append_text(key, OTHERS);
    }
    return provide_group(flood);
}

static bool repeats_earlier(const struct audit_finding *findings, size_t index)
{
    for (size_t i = 0; i < index; i++) {
        if (text_equal(findings[i].kind, findings[index].kind) &&
            text_equal(findings[i].secret, findings[index].secret))
            return true;
    }
    return false;
}

/* The reason is a part, so that a misdirected placeholder is not taken for one in a prompt. */
static void make_key(struct audit_flood *flood, const struct flood_group *sender,
                     enum reason reason, const struct audit_finding *findings, size_t count)
{
    buffer_clear(&flood->key);
    buffer_printf(&flood->key, "%s\n%d", sender->key, (int)reason);
    for (size_t i = 0; i < count; i++) {
        if (!repeats_earlier(findings, i))
            buffer_printf(&flood->key, "\n%s %s", findings[i].kind,
                          findings[i].secret ? findings[i].secret : "");
    }
}

static void make_fold_key(struct audit_flood *flood, const struct flood_group *sender,
                          const struct audit_request *request)
{
    make_key(flood, sender, request->reason, request->findings, request->finding_count);
    /* This keeps the key apart from those of allowances, and an action from a finding. */
    buffer_append_text(&flood->key, "\nfolded");
    for (size_t i = 0; i < request->action_count; i++) {
        buffer_append_byte(&flood->key, '\n');
        buffer_append(&flood->key,
                      slice_take(slice_of(request->actions[i]), AUDIT_ACTION_LENGTH_MAX));
    }
}

uint64_t audit_flood_weight(const struct audit_request *request)
{
    size_t bytes = 0;
    for (size_t i = 0; i < request->action_count; i++)
        bytes += strlen(request->actions[i]);
    return 1 + bytes / ACTION_BYTES_PER_RECORD;
}

/* Takes the request's share of an allowance. False if nothing was left of that. */
static bool take_share(uint64_t *used, uint64_t allowance, const struct audit_request *request)
{
    if (*used >= allowance)
        return false;
    *used += audit_flood_weight(request);
    return true;
}

/*
 * The request gets a record if any one of its findings has allowance left. Otherwise a sender could
 * use up one finding's allowance, and then send a real secret beside it unrecorded.
 */
static bool admit_findings(struct audit_flood *flood, const struct flood_group *sender,
                           const struct audit_request *request)
{
    bool admitted = false;
    for (size_t i = 0; i < request->finding_count; i++) {
        if (repeats_earlier(request->findings, i))
            continue;
        make_key(flood, sender, request->reason, &request->findings[i], 1);
        struct flood_group *group = provide_group(flood);
        admitted |= !group || take_share(&group->admitted, AUDIT_FLOOD_RECORDS_MAX, request);
    }
    return admitted;
}

/* Leaves the request with KIND:? for each kind of action that it had. */
static void drop_action_names(struct audit_request *request, struct unnamed_actions *unnamed)
{
    size_t count = 0;
    for (enum action_kind kind = 0; kind < ACTION_KINDS; kind++) {
        char *text = unnamed->texts[kind];
        (void)snprintf(text, sizeof unnamed->texts[kind], "%s:?", action_kind_name(kind));
        size_t prefix_length = strlen(text) - 1;
        size_t at = 0;
        while (at < request->action_count &&
               strncmp(request->actions[at], text, prefix_length) != 0)
            at++;
        if (at < request->action_count)
            unnamed->items[count++] = text;
    }
    request->actions = unnamed->items;
    request->action_count = count;
}

/*
 * Only requests that name the same things are folded together, so that a query by secret or action
 * counts right. Past the limit on combinations, `request` is left with the kinds of its actions,
 * and with one finding. The others have had all their records in this window, or it would not be
 * folded.
 */
static struct flood_group *provide_fold(struct audit_flood *flood, struct flood_group *sender,
                                        struct audit_request *request,
                                        struct unnamed_actions *unnamed)
{
    if (!request->finding_count && !request->action_count)
        return sender;
    make_fold_key(flood, sender, request);
    if (!find_group(flood) && !take_share(&sender->combinations, COMBINATIONS_MAX, request)) {
        const struct audit_finding *leak = audit_request_leak(request);
        request->findings = leak ? leak : request->findings;
        request->finding_count = MIN(request->finding_count, 1);
        drop_action_names(request, unnamed);
        make_fold_key(flood, sender, request);
    }
    return provide_group(flood);
}

/* Without the memory to count a request, it gets its record. */
bool audit_flood_admit(struct audit_flood *flood, const struct audit_request *request,
                       int64_t steady_ms)
{
    if (!flood->first)
        flood->window_start_ms = steady_ms;
    flood->key.limit = KEY_MAX;
    struct flood_group *sender = provide_sender(flood, request);
    if (!sender)
        return true;
    bool is_others = strcmp(sender->key, OTHERS) == 0;
    uint64_t allowance =
        AUDIT_FLOOD_RECORDS_MAX - MIN(request->records_owed, AUDIT_FLOOD_RECORDS_MAX);
    if (request->finding_count ? admit_findings(flood, sender, request)
                               : !is_others && take_share(&sender->admitted, allowance, request))
        return true;

    struct audit_request shown = *request;
    struct unnamed_actions unnamed;
    struct flood_group *fold = provide_fold(flood, sender, &shown, &unnamed);
    if (!fold)
        return true;
    if (is_others)
        shown.detail = "the count includes other sources";
    if (!fold->folded++)
        audit_record_request(&fold->first_folded, &shown);
    const char *reason = reason_name(request->reason);
    for (size_t i = 0; request->reason != REASON_NONE && i < REASONS_MAX; i++) {
        if (!fold->counts[i].reason || strcmp(fold->counts[i].reason, reason) == 0) {
            fold->counts[i] = (struct flood_count){reason, fold->counts[i].count + 1};
            break;
        }
    }
    flood->is_folding = true;
    return false;
}

void audit_flood_settle(struct audit_flood *flood, int64_t steady_ms, audit_flood_sink *sink,
                        void *context)
{
    if (steady_ms < flood->window_start_ms + AUDIT_FLOOD_WINDOW_MS)
        return;
    for (struct flood_group *group = flood->first; group; group = group->next) {
        if (!group->folded)
            continue;
        struct json_writer json = {.out = &group->first_folded, .needs_comma = true};
        json_number(&json, "count", group->folded);
        json_open(&json, "reasons", '{');
        for (size_t i = 0; i < REASONS_MAX && group->counts[i].reason; i++)
            json_number(&json, group->counts[i].reason, group->counts[i].count);
        json_close(&json, '}');
        if (!group->first_folded.failed)
            sink(context, buffer_view(&group->first_folded));
    }
    tdestroy(flood->tree, free_group);
    *flood = (struct audit_flood){.key = flood->key};
}
