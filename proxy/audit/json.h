/* Members of parsed records. One that is missing or of another type reads as empty, 0 or false. */
#pragma once

#include "proxy/base/json.h"
#include "tokenizer/base/slice.h"

/* The text belongs to `object`. */
struct slice audit_json_text(const cJSON *object, const char *key);
uint64_t audit_json_number(const cJSON *object, const char *key);
bool audit_json_is_true(const cJSON *object, const char *key);

/* The name of the first model among a record's actions, or NULL. It belongs to `record`. */
const char *audit_json_model(const cJSON *record);
