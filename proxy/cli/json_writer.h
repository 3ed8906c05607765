/* JSON on stdout, for scripts. */
#pragma once

#include "proxy/cli/output.h"

/* One JSON value, written as it is described. `key` is NULL but for the members of an object. */
struct json_writer {
    struct buffer text;
    unsigned depth;
    bool needs_comma;
};

#define JSON_WRITER_EMPTY ((struct json_writer){.text = BUFFER_UP_TO(OUTPUT_MAX)})

/* `bracket` is one of {, }, [ and ]. */
void json_open(struct json_writer *json, const char *key, char bracket);
void json_close(struct json_writer *json, char bracket);
/* NULL is written as null. */
void json_string(struct json_writer *json, const char *key, const char *value);
void json_bool(struct json_writer *json, const char *key, bool value);
void json_number(struct json_writer *json, const char *key, uint64_t value);
MUST_CHECK bool json_print(struct json_writer *json, struct error *error);
void json_release(struct json_writer *json);
