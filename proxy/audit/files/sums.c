#include "proxy/audit/files/sums.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/audit/files/reader.h"
#include "proxy/audit/files/rows.h"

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

/* A row's requests; or, if its records are folded ones, those of them that have one reason. */
struct sums_share {
    const struct audit_row *row;
    const char *reason;
    uint64_t count;              /* for each record */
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

static bool add_field(struct audit_grouping *grouping, struct slice field, struct error *error)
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

bool audit_grouping_add(struct audit_grouping *grouping, struct slice fields, struct error *error)
{
    do {
        if (!add_field(grouping, slice_cut(&fields, ','), error))
            return false;
    } while (fields.length);
    return true;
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
    const struct audit_row *row = share->row;
    const uint64_t count = share->count * row->count;
    struct slice verdict = audit_json_text(row->record, "verdict");
    sum->requests += count;
    if (slice_equal(verdict, SLICE("allowed")))
        sum->allowed += count;
    else if (slice_equal(verdict, SLICE("refused")))
        sum->refused += count;
    else if (slice_equal(verdict, SLICE("failed")))
        sum->failed += count;
    else
        sum->incomplete += count;
    sum->bytes_up += row->amounts.bytes_up;
    sum->bytes_down += row->amounts.bytes_down;
    token_sum_add(&sum->tokens, &row->amounts.tokens);
    sum->last_ms = MAX(sum->last_ms, row->newest_ms);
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
        return audit_json_model(share->row->record);
    default:
        return audit_json_text(share->row->record, FIELD_NAMES[field]).data;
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
    const int64_t time_ms = share->row->newest_ms;
    if (grouping->bucket_ms)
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
    const cJSON *secret = first_key(ctx, share.row->record, AUDIT_FIELD_SECRET, "secrets");
    do {
        share.secret = cJSON_GetStringValue(secret);
        const cJSON *action = first_key(ctx, share.row->record, AUDIT_FIELD_ACTION, "actions");
        do {
            share.action = cJSON_GetStringValue(action);
            if (!add_to_group(ctx, &share))
                return false;
        } while (action && (action = action->next));
    } while (secret && (secret = secret->next));
    return true;
}

static bool add_row(struct sums_ctx *ctx, const struct audit_row *row)
{
    const cJSON *record = row->record;
    if (!slice_equal(audit_json_text(record, "kind"), SLICE("request")))
        return true;
    const cJSON *folded = cJSON_GetObjectItemCaseSensitive(record, "reasons");
    if (!cJSON_IsObject(folded))
        return add_share(
            ctx, (struct sums_share){row, audit_json_text(record, "reason").data, .count = 1});
    struct sums_share rest = {row, .count = audit_json_number(record, "count")};
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, folded) {
        const struct sums_share share = {row, item->string,
                                         .count = audit_json_number(folded, item->string)};
        bool wanted = !ctx->wanted_reason || strcmp(ctx->wanted_reason, share.reason) == 0;
        if (wanted && !add_share(ctx, share))
            return false;
        rest.count -= MIN(rest.count, share.count);
    }
    return !rest.count || ctx->wanted_reason || add_share(ctx, rest);
}

static enum audit_rows_result visit_row(void *context, const struct audit_row *row,
                                        struct error *error)
{
    struct sums_ctx *ctx = context;
    if (!add_row(ctx, row)) {
        error_no_memory(error);
        return AUDIT_ROWS_ERROR;
    }
    /* The groups that get a sum of their own are the first in time, and rows come in no order. */
    return ctx->sums->rest.requests ? AUDIT_ROWS_DECLINED : AUDIT_ROWS_OK;
}

static bool add_from_reader(struct sums_ctx *ctx, const struct home *home, struct audit_query query,
                            struct error *error)
{
    SCOPED(audit_reader_close) struct audit_reader *reader = audit_reader_open(home, query, error);
    for (;;) {
        SCOPED(json_free) cJSON *record = NULL;
        if (!reader || !audit_reader_next(reader, &record, error))
            return false;
        if (!record)
            break;
        struct audit_row row = {record, .count = 1, .amounts = audit_amounts_of(record)};
        if (!audit_time_parse(audit_json_text(record, "time"), &row.newest_ms))
            row.newest_ms = 0;
        if (!add_row(ctx, &row))
            return error_no_memory(error);
    }
    ctx->sums->damaged_lines = audit_reader_damaged_lines(reader);
    return true;
}

static void leave_group(void *group)
{
    (void)group;
}

static void start_anew(struct sums_ctx *ctx)
{
    struct audit_sums *sums = ctx->sums;
    tdestroy(ctx->tree, leave_group);
    ctx->tree = NULL;
    while (sums->count)
        free(sums->groups[--sums->count]);
    *sums = (struct audit_sums){.groups = sums->groups};
}

static void stamp(struct audit_sum *sum)
{
    if (sum->last_ms)
        audit_stamp_time(sum->last_ms, sum->last);
}

bool audit_sums_make(struct audit_sums *sums, const struct home *home, struct audit_query query,
                     const struct audit_grouping *grouping, struct audit_summary_cache *cache,
                     struct error *error)
{
    sums->groups = calloc(AUDIT_GROUPS_MAX, sizeof(struct audit_sum *));
    if (!sums->groups)
        return error_no_memory(error);
    struct sums_ctx ctx = {sums, grouping, query.reason, NULL};
    const struct audit_rows_request request = {home,  &query,    grouping->bucket_ms,
                                               cache, visit_row, &ctx};
    enum audit_rows_result result = audit_rows_read(&request, &sums->damaged_lines, error);
    bool is_sound = result == AUDIT_ROWS_OK;
    if (result == AUDIT_ROWS_DECLINED) {
        start_anew(&ctx);
        is_sound = add_from_reader(&ctx, home, query, error);
    }
    tdestroy(ctx.tree, leave_group);
    if (!is_sound)
        return false;
    for (size_t i = 0; i < sums->count; i++)
        stamp(sums->groups[i]);
    stamp(&sums->rest);
    stamp(&sums->total);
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

void audit_sum_write(struct json_writer *json, const struct audit_sum *sum)
{
    json_number(json, "requests", sum->requests);
    json_number(json, "allowed", sum->allowed);
    json_number(json, "refused", sum->refused);
    json_number(json, "failed", sum->failed);
    json_number(json, "incomplete", sum->incomplete);
    json_number(json, "bytes_up", sum->bytes_up);
    json_number(json, "bytes_down", sum->bytes_down);
    json_number(json, "model_calls", sum->tokens.calls);
    json_number(json, "input_tokens", sum->tokens.usage.input);
    json_number(json, "output_tokens", sum->tokens.usage.output);
    json_number(json, "cache_read_tokens", sum->tokens.usage.cache_read);
    json_number(json, "cache_write_tokens", sum->tokens.usage.cache_write);
    json_number(json, "estimated_tokens", sum->tokens.estimated_tokens);
    json_string(json, "last", sum->last);
}
