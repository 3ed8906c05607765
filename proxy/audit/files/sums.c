#include "proxy/audit/files/sums.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/audit/files/reader.h"

static const char *const FIELD_NAMES[] = {
    [AUDIT_FIELD_AGENT] = "agent",   [AUDIT_FIELD_HOST] = "host",
    [AUDIT_FIELD_SECRET] = "secret", [AUDIT_FIELD_REASON] = "reason",
    [AUDIT_FIELD_METHOD] = "method", [AUDIT_FIELD_RULE] = "rule",
    [AUDIT_FIELD_MODEL] = "model",   [AUDIT_FIELD_ACTION] = "action",
};

struct sums_ctx {
    struct audit_sums *sums;
    const struct audit_grouping *grouping;
    const char *wanted_reason;
    void *tree; /* of the groups; unlike a hash table, no choice of host names slows it */
};

/* A request, or those of a folded record that have one reason. */
struct sums_share {
    const cJSON *record;
    const char *reason;
    uint64_t count;
    const char *secret, *action; /* of its lists, those that it is being counted for */
};

const char *audit_field_name(enum audit_field field)
{
    return FIELD_NAMES[field];
}

static bool groups_by(const struct audit_grouping *grouping, enum audit_field field)
{
    for (size_t i = 0; i < grouping->field_count; i++) {
        if (grouping->fields[i] == field)
            return true;
    }
    return false;
}

bool audit_grouping_add(struct audit_grouping *grouping, struct slice field, struct error *error)
{
    for (enum audit_field known = 0; known < COUNT_OF(FIELD_NAMES); known++) {
        if (!slice_equal(field, slice_of(FIELD_NAMES[known])))
            continue;
        if (grouping->field_count == AUDIT_GROUP_FIELDS_MAX || groups_by(grouping, known))
            return error_set(error, "takes at most %d fields, each once", AUDIT_GROUP_FIELDS_MAX);
        grouping->fields[grouping->field_count++] = known;
        return true;
    }
    return error_set(error, "takes agent, host, secret, reason, method, rule, model or action");
}

static int compare_keys(const void *left, const void *right)
{
    const struct audit_sum *a = left;
    const struct audit_sum *b = right;
    int order =
        (a->bucket_start_ms > b->bucket_start_ms) - (a->bucket_start_ms < b->bucket_start_ms);
    for (size_t i = 0; !order && i < AUDIT_GROUP_FIELDS_MAX && a->keys[i]; i++)
        order = strcmp(a->keys[i], b->keys[i]);
    return order;
}

static int compare_ranks(const void *left, const void *right)
{
    const struct audit_sum *a = *(const struct audit_sum *const *)left;
    const struct audit_sum *b = *(const struct audit_sum *const *)right;
    if (a->bucket_start_ms == b->bucket_start_ms && a->requests != b->requests)
        return a->requests > b->requests ? -1 : 1;
    return compare_keys(a, b);
}

static struct audit_sum *provide_group(struct sums_ctx *ctx, const struct audit_sum *wanted)
{
    struct audit_sum *const *found = tfind(wanted, &ctx->tree, compare_keys);
    struct audit_sums *sums = ctx->sums;
    if (found)
        return *found;
    if (sums->count == AUDIT_GROUPS_MAX)
        return &sums->rest;
    /* The keys lie behind the sum, in the same allocation. */
    size_t size = sizeof *wanted;
    for (size_t i = 0; i < ctx->grouping->field_count; i++)
        size += strlen(wanted->keys[i]) + 1;
    struct audit_sum *group = malloc(size);
    if (!group)
        return NULL;
    *group = *wanted;
    char *room = (char *)(group + 1);
    for (size_t i = 0; i < ctx->grouping->field_count; i++) {
        group->keys[i] = room;
        room = mempcpy(room, wanted->keys[i], strlen(wanted->keys[i]) + 1);
    }
    sums->groups[sums->count++] = group;
    return tsearch(group, &ctx->tree, compare_keys) ? group : NULL;
}

static void add_to(struct audit_sum *sum, const struct sums_share *share)
{
    struct slice verdict = audit_json_text(share->record, "verdict");
    struct slice time = audit_json_text(share->record, "time");
    sum->requests += share->count;
    if (slice_equal(verdict, SLICE("allowed")))
        sum->allowed += share->count;
    else if (slice_equal(verdict, SLICE("refused")))
        sum->refused += share->count;
    else if (slice_equal(verdict, SLICE("failed")))
        sum->failed += share->count;
    else
        sum->incomplete += share->count;
    sum->bytes_up += audit_json_number(share->record, "bytes_up");
    sum->bytes_down += audit_json_number(share->record, "bytes_down");
    token_sum_add_record(&sum->tokens, share->record);
    slice_copy(sum->last, slice_take(time, sizeof sum->last - 1));
}

static const char *key_of(const struct sums_share *share, enum audit_field field)
{
    switch (field) {
    case AUDIT_FIELD_SECRET:
        return share->secret;
    case AUDIT_FIELD_ACTION:
        return share->action;
    case AUDIT_FIELD_REASON:
        return share->reason;
    case AUDIT_FIELD_MODEL:
        return audit_json_model(share->record);
    default:
        return audit_json_text(share->record, FIELD_NAMES[field]).data;
    }
}

static bool add_to_group(struct sums_ctx *ctx, const struct sums_share *share)
{
    const struct audit_grouping *grouping = ctx->grouping;
    struct audit_sum wanted = {0};
    for (size_t i = 0; i < grouping->field_count; i++) {
        const char *key = key_of(share, grouping->fields[i]);
        wanted.keys[i] = key ? key : "";
    }
    int64_t time_ms = 0;
    if (grouping->bucket_ms && audit_time_parse(audit_json_text(share->record, "time"), &time_ms))
        wanted.bucket_start_ms = time_ms - time_ms % grouping->bucket_ms;
    struct audit_sum *group = provide_group(ctx, &wanted);
    if (group)
        add_to(group, share);
    return group != NULL;
}

/* NULL if the list is empty, or the sums are not grouped by it. */
static const cJSON *first_key(const struct sums_ctx *ctx, const cJSON *record,
                              enum audit_field field, const char *list)
{
    return groups_by(ctx->grouping, field)
               ? cJSON_GetArrayItem(cJSON_GetObjectItemCaseSensitive(record, list), 0)
               : NULL;
}

static bool add_share(struct sums_ctx *ctx, struct sums_share share)
{
    add_to(&ctx->sums->total, &share);
    const cJSON *secret = first_key(ctx, share.record, AUDIT_FIELD_SECRET, "secrets");
    do {
        share.secret = cJSON_GetStringValue(secret);
        const cJSON *action = first_key(ctx, share.record, AUDIT_FIELD_ACTION, "actions");
        do {
            share.action = cJSON_GetStringValue(action);
            if (!add_to_group(ctx, &share))
                return false;
        } while (action && (action = action->next));
    } while (secret && (secret = secret->next));
    return true;
}

static bool add_record(struct sums_ctx *ctx, const cJSON *record)
{
    if (!slice_equal(audit_json_text(record, "kind"), SLICE("request")))
        return true;
    const cJSON *folded = cJSON_GetObjectItemCaseSensitive(record, "reasons");
    if (!cJSON_IsObject(folded))
        return add_share(
            ctx, (struct sums_share){record, audit_json_text(record, "reason").data, .count = 1});
    struct sums_share rest = {record, .count = audit_json_number(record, "count")};
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, folded) {
        const struct sums_share share = {record, item->string,
                                         .count = audit_json_number(folded, item->string)};
        bool wanted = !ctx->wanted_reason || strcmp(ctx->wanted_reason, share.reason) == 0;
        if (wanted && !add_share(ctx, share))
            return false;
        rest.count -= MIN(rest.count, share.count);
    }
    return !rest.count || ctx->wanted_reason || add_share(ctx, rest);
}

static void leave_group(void *group)
{
    (void)group;
}

bool audit_sums_make(struct audit_sums *sums, const struct home *home, struct audit_query query,
                     const struct audit_grouping *grouping, struct error *error)
{
    sums->groups = calloc(AUDIT_GROUPS_MAX, sizeof(struct audit_sum *));
    if (!sums->groups)
        return error_no_memory(error);
    SCOPED(audit_reader_close) struct audit_reader *reader = audit_reader_open(home, query, error);
    struct sums_ctx ctx = {sums, grouping, query.reason, NULL};
    bool is_sound = reader != NULL;
    for (bool has_more = true; is_sound && has_more;) {
        SCOPED(json_free) cJSON *record = NULL;
        is_sound = audit_reader_next(reader, &record, error) &&
                   (!record || add_record(&ctx, record) || error_no_memory(error));
        has_more = record != NULL;
    }
    tdestroy(ctx.tree, leave_group);
    if (!is_sound)
        return false;
    sums->damaged_lines = audit_reader_damaged_lines(reader);
    qsort(sums->groups, sums->count, sizeof(struct audit_sum *), compare_ranks);
    return true;
}

void audit_sums_release(struct audit_sums *sums)
{
    for (size_t i = 0; i < sums->count; i++)
        free(sums->groups[i]);
    free(sums->groups);
    *sums = (struct audit_sums){0};
}
