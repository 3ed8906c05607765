#include "proxy/audit/files/assemble.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

/* What every request has, in this order. */
static const char *const REQUEST_FIELDS[] = {
    "id",      "time",     "agent",    "client",   "method",     "scheme",      "host",
    "port",    "path",     "protocol", "verdict",  "reason",     "rule",        "status",
    "secrets", "findings", "actions",  "bytes_up", "bytes_down", "duration_ms",
};
static const char *const OPTIONAL_FIELDS[] = {
    "inspected",    "path_truncated",  "detail",  "count",
    "reasons",      "decided_by",      "run",     "other_methods",
    "turn_of",      "actions_omitted", "usage",   "estimated_tokens",
    "steps",        "steps_omitted",   "subject", "held",
    "held_secrets",
};
static const char *const ENVELOPE_FIELDS[] = {"written", "seq", "hash"};

static cJSON *parse(struct slice text, bool *is_damaged)
{
    cJSON *json = text.length ? cJSON_ParseWithLength(text.data, text.length) : NULL;
    *is_damaged |= text.length && !json;
    return json;
}

static cJSON *take_field(cJSON *start, cJSON *end, const char *key)
{
    cJSON *value = cJSON_DetachItemFromObjectCaseSensitive(end, key);
    return value ? value : cJSON_DetachItemFromObjectCaseSensitive(start, key);
}

static cJSON *make_default(const char *key)
{
    if (strcmp(key, "verdict") == 0)
        return cJSON_CreateString("incomplete");
    return strcmp(key, "actions") == 0 ? cJSON_CreateArray() : cJSON_CreateNull();
}

static bool fill_request(cJSON *request, cJSON *start, cJSON *end)
{
    if (!cJSON_AddStringToObject(request, "kind", "request"))
        return false;
    for (size_t i = 0; i < COUNT_OF(REQUEST_FIELDS); i++) {
        const char *key = REQUEST_FIELDS[i];
        cJSON *value = take_field(start, end, key);
        if (!cJSON_AddItemToObjectCS(request, key, value ? value : make_default(key)))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(OPTIONAL_FIELDS); i++)
        cJSON_AddItemToObjectCS(request, OPTIONAL_FIELDS[i],
                                take_field(start, end, OPTIONAL_FIELDS[i]));
    return true;
}

bool audit_assemble(const struct audit_query *query, struct slice start_text, struct slice end_text,
                    cJSON **record, bool *is_damaged, struct error *error)
{
    if (!audit_query_may_accept(query, start_text, end_text))
        return true;
    SCOPED(json_free) cJSON *start = parse(start_text, is_damaged);
    SCOPED(json_free) cJSON *end = parse(end_text, is_damaged);
    struct slice kind = audit_json_text(start, "kind");
    if (slice_equal(kind, SLICE("begin")) || slice_equal(kind, SLICE("request"))) {
        *record = cJSON_CreateObject();
        if (!fill_request(*record, start, end)) {
            json_free(record);
            return error_no_memory(error);
        }
    } else {
        for (size_t i = 0; i < COUNT_OF(ENVELOPE_FIELDS); i++)
            cJSON_DeleteItemFromObjectCaseSensitive(start, ENVELOPE_FIELDS[i]);
        *record = start;
        start = NULL;
    }
    if (*record && !audit_query_accepts(query, *record))
        json_free(record);
    return true;
}

cJSON *audit_assemble_gap(int64_t time_ms, const char *detail)
{
    char time[AUDIT_TIME_SIZE];
    char id[AUDIT_ID_LENGTH + 1];
    audit_stamp_time(time_ms, time);
    audit_stamp_id(time_ms, id);
    /* Hex digits are among those of an id. */
    const size_t size = sizeof "0123456789abcdef";
    (void)snprintf(id + sizeof id - size, size, "%08" PRIx32 "%08" PRIx32,
                   slice_hash(slice_of(detail)),
                   (uint32_t)crc32_z(0, (const unsigned char *)detail, strlen(detail)));
    cJSON *gap = cJSON_CreateObject();
    if (!cJSON_AddStringToObject(gap, "kind", "gap") || !cJSON_AddStringToObject(gap, "id", id) ||
        !cJSON_AddStringToObject(gap, "time", time) || !cJSON_AddNullToObject(gap, "count") ||
        !cJSON_AddStringToObject(gap, "detail", detail))
        json_free(&gap);
    return gap;
}
