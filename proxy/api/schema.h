/* The shapes in the routes' rows, written as the schemas of OpenAPI 3.0. */
#pragma once

#include "proxy/api/route.h"

enum {
    NAMED_SCHEMAS_MAX = 128
};

/* A body may leave a record's fields out, unless its schema names them. An answer has them all. */
enum schema_use {
    SCHEMA_OF_BODY,
    SCHEMA_OF_ANSWER,
};

/* Start it with only `json`. A failure is left in that writer's buffer. */
struct schema_writer {
    struct json_writer *json;
    struct named_schema {
        const struct api_schema *schema;
        enum schema_use use;
    } named[NAMED_SCHEMAS_MAX]; /* those that have been referred to */
    size_t named_count;
};

/* Each writes the member "schema". One with a name becomes a reference, and NULL is any object. */
void schema_write_object(struct schema_writer *writer, const struct api_schema *schema,
                         enum schema_use use);
void schema_write_page(struct schema_writer *writer, const struct api_schema *item);
void schema_write_value(struct schema_writer *writer, const struct api_member *member);

/* Writes the member "schemas", with all that has been referred to. */
void schema_write_named(struct schema_writer *writer);

/* Writes `"$ref": "#/components/SECTION/NAME"`. */
void schema_write_reference(struct json_writer *json, const char *section, const char *name);
