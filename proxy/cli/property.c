#include "proxy/cli/property.h"

#include <ctype.h>
#include <string.h>

#include "proxy/base/duration.h"
#include "proxy/cli/output.h"
#include "proxy/cli/table.h"

void properties_add(struct properties *properties, struct property property)
{
    size_t count = 0;
    while (properties->items[count].key)
        count++;
    if (count < PROPERTIES_MAX)
        properties->items[count] = property;
}

static bool is_absent(const struct property *property)
{
    switch (property->kind) {
    case PROPERTY_TEXT:
        return !property->text;
    case PROPERTY_LIST:
        return !property->list->count;
    case PROPERTY_SWITCH:
        return !property->on;
    case PROPERTY_MOMENT:
        return !property->wall_ms;
    case PROPERTY_NUMBER:
        return property->number < 0;
    }
    return true;
}

static void append_value(struct buffer *out, const struct property *property)
{
    if (property->kind == PROPERTY_SWITCH) {
        buffer_append_text(out, property->on ? "yes" : "no");
    } else if (is_absent(property)) {
        buffer_append_text(out, property->absent ? property->absent : "-");
    } else if (property->kind == PROPERTY_TEXT) {
        buffer_append_text(out, property->text);
    } else if (property->kind == PROPERTY_LIST) {
        for (size_t i = 0; i < property->list->count; i++)
            buffer_printf(out, "%s%s", i ? "," : "", property->list->items[i]);
    } else if (property->kind == PROPERTY_NUMBER) {
        buffer_append_number(out, (uint64_t)property->number);
    } else {
        char text[MOMENT_TEXT_SIZE];
        moment_format(property->wall_ms, text);
        buffer_append_text(out, text);
    }
}

static void write_member(struct json_writer *json, const struct property *property)
{
    char moment[MOMENT_TEXT_SIZE];
    switch (property->kind) {
    case PROPERTY_TEXT:
        json_string(json, property->key, property->text);
        break;
    case PROPERTY_LIST:
        json_open(json, property->key, '[');
        for (size_t i = 0; i < property->list->count; i++)
            json_string(json, NULL, property->list->items[i]);
        json_close(json, ']');
        break;
    case PROPERTY_SWITCH:
        json_bool(json, property->key, property->on);
        break;
    case PROPERTY_MOMENT:
        moment_format(property->wall_ms, moment);
        json_string(json, property->key, property->wall_ms ? moment : NULL);
        break;
    case PROPERTY_NUMBER:
        if (is_absent(property))
            json_string(json, property->key, NULL);
        else
            json_number(json, property->key, (uint64_t)property->number);
        break;
    }
}

static void write_object(struct json_writer *json, const struct properties *properties)
{
    json_open(json, NULL, '{');
    for (const struct property *property = properties->items; property->key; property++)
        write_member(json, property);
    json_close(json, '}');
}

static void add_cell(struct table *table, const struct property *property)
{
    SCOPED(buffer_release) struct buffer cell = BUFFER_UP_TO(OUTPUT_MAX);
    append_value(&cell, property);
    table_add_cell(table, buffer_view(&cell));
    table->cells.failed |= cell.failed;
}

bool properties_show(struct call *call, const struct properties *properties)
{
    if (call_switch(call, &json_option, false)) {
        SCOPED(buffer_release) struct buffer printed = BUFFER_UP_TO(OUTPUT_MAX);
        struct json_writer json = {&printed, .is_indented = true};
        write_object(&json, properties);
        return output_json(&json, &call->error);
    }
    SCOPED(table_release) struct table table = TABLE_EMPTY;
    for (const struct property *property = properties->items; property->key; property++) {
        if (property->kind != PROPERTY_SWITCH && is_absent(property) && !property->absent)
            continue;
        table_add_cell(&table, slice_of(property->key));
        add_cell(&table, property);
        table_end_row(&table);
    }
    return table_print(&table, &call->error);
}

static void begin_word(struct buffer *out, const struct property *property)
{
    buffer_printf(out, "%s%s=", buffer_length(out) ? " " : "", property->key);
}

void properties_append_summary(struct buffer *out, const struct properties *properties)
{
    for (const struct property *property = properties->items; property->key; property++) {
        if (property->incidental || is_absent(property))
            continue;
        begin_word(out, property);
        append_value(out, property);
    }
}

static bool are_equal(const struct property *a, const struct property *b)
{
    switch (a->kind) {
    case PROPERTY_TEXT:
        return slice_equal(slice_of(a->text), slice_of(b->text));
    case PROPERTY_LIST:
        for (size_t i = 0; i < a->list->count && i < b->list->count; i++) {
            if (strcmp(a->list->items[i], b->list->items[i]) != 0)
                return false;
        }
        return a->list->count == b->list->count;
    case PROPERTY_SWITCH:
        return a->on == b->on;
    case PROPERTY_MOMENT:
        return a->wall_ms == b->wall_ms;
    case PROPERTY_NUMBER:
        return a->number == b->number;
    }
    return false;
}

bool properties_append_changes(struct buffer *out, const struct properties *before,
                               const struct properties *after)
{
    bool differ = false;
    for (size_t i = 0; before->items[i].key; i++) {
        if (are_equal(&before->items[i], &after->items[i]))
            continue;
        differ = true;
        begin_word(out, &before->items[i]);
        if (before->items[i].incidental) {
            buffer_append_text(out, "changed");
            continue;
        }
        append_value(out, &before->items[i]);
        buffer_append_text(out, "->");
        append_value(out, &after->items[i]);
    }
    return differ;
}

void listing_start(struct listing *listing, struct call *call, const char *const *columns)
{
    *listing = (struct listing){call,
                                columns,
                                TABLE_EMPTY,
                                {&listing->json_text, .is_indented = true},
                                BUFFER_UP_TO(OUTPUT_MAX)};
    json_open(&listing->json, NULL, '[');
    for (; *columns; columns++) {
        SCOPED(buffer_release) struct buffer title = BUFFER_UP_TO(OUTPUT_MAX);
        for (const char *c = *columns; *c; c++)
            buffer_append_byte(&title, (char)toupper((unsigned char)*c));
        table_add_cell(&listing->table, buffer_view(&title));
    }
    table_end_row(&listing->table);
}

void listing_add(struct listing *listing, const struct properties *properties)
{
    if (call_switch(listing->call, &json_option, false)) {
        write_object(&listing->json, properties);
        return;
    }
    for (const char *const *column = listing->columns; *column; column++) {
        for (const struct property *property = properties->items; property->key; property++) {
            if (strcmp(property->key, *column) == 0)
                add_cell(&listing->table, property);
        }
    }
    table_end_row(&listing->table);
}

bool listing_print(struct listing *listing)
{
    if (!call_switch(listing->call, &json_option, false))
        return table_print(&listing->table, &listing->call->error);
    json_close(&listing->json, ']');
    return output_json(&listing->json, &listing->call->error);
}

void listing_release(struct listing *listing)
{
    table_release(&listing->table);
    buffer_release(&listing->json_text);
}
