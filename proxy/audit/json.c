#include "proxy/audit/json.h"

/* Past this a double no longer holds every integer. */
static const double EXACT_MAX = 0x1p53;

struct slice audit_json_text(const cJSON *object, const char *key)
{
    return slice_of(cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, key)));
}

uint64_t audit_json_number(const cJSON *object, const char *key)
{
    double number = cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(object, key));
    return number >= 0 && number <= EXACT_MAX ? (uint64_t)number : 0;
}

bool audit_json_is_true(const cJSON *object, const char *key)
{
    return cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(object, key));
}

const char *audit_json_model(const cJSON *record)
{
    const struct slice kind = SLICE("model:");
    const cJSON *action = NULL;
    cJSON_ArrayForEach (action, cJSON_GetObjectItemCaseSensitive(record, "actions")) {
        if (slice_starts_with(slice_of(cJSON_GetStringValue(action)), kind))
            return action->valuestring + kind.length;
    }
    return NULL;
}
