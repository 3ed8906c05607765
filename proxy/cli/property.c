#include "proxy/cli/property.h"

#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/state/meter.h"
#include "tokenizer/base/duration.h"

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
    case PROPERTY_DURATION:
        duration_format(property->duration_ms, moment);
        json_string(json, property->key, moment);
        break;
    case PROPERTY_NUMBER:
        if (property_is_absent(property))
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
    property_append_value(&cell, property);
    table_add_cell(table, buffer_view(&cell));
    table->cells.failed |= cell.failed;
}

bool properties_add_spent(struct call *call, const struct home *home,
                          const struct record_type *type, const struct record *record,
                          const char *token_budget, struct properties *properties)
{
    struct rate budget;
    uint64_t spent = 0;
    if (!token_budget_parse(token_budget, &budget, &call->error) ||
        (token_budget && !meter_read_tokens(home, type, record, budget, &spent, &call->error)))
        return false;
    properties_add(properties, (struct property){"tokens_spent", PROPERTY_NUMBER,
                                                 .number = token_budget ? (int64_t)spent : -1});
    return true;
}

bool properties_show(struct call *call, const struct properties *properties)
{
    if (call->as_json) {
        write_object(&call->json, properties);
        return output_json(&call->json, &call->error);
    }
    SCOPED(table_release) struct table table = TABLE_EMPTY;
    for (const struct property *property = properties->items; property->key; property++) {
        if (property->kind != PROPERTY_SWITCH && property_is_absent(property) && !property->absent)
            continue;
        table_add_cell(&table, slice_of(property->key));
        add_cell(&table, property);
        table_end_row(&table);
    }
    return table_print(&table, &call->error);
}

struct table listing_start(struct call *call, const char *const *columns)
{
    struct table table = TABLE_EMPTY;
    json_open(&call->json, NULL, '[');
    for (; *columns; columns++)
        table_add_title(&table, *columns);
    table_end_row(&table);
    return table;
}

void listing_add(struct call *call, struct table *table, const char *const *columns,
                 const struct properties *properties)
{
    if (call->as_json) {
        write_object(&call->json, properties);
        return;
    }
    for (const char *const *column = columns; *column; column++) {
        for (const struct property *property = properties->items; property->key; property++) {
            if (strcmp(property->key, *column) == 0)
                add_cell(table, property);
        }
    }
    table_end_row(table);
}

bool listing_print(struct call *call, const struct table *table)
{
    json_close(&call->json, ']');
    return call_print_table(call, table);
}

bool listing_print_records(struct call *call, const struct home *home,
                           const struct record_type *type, const char *const *columns,
                           properties_amender *amend)
{
    struct record_array records = {0};
    struct store_txn *txn = call_begin_reading(call, home);
    bool is_listed = txn && record_load_all(type, txn, &records, &call->error);
    store_abort(&txn);
    SCOPED(table_release) struct table table = listing_start(call, columns);
    for (size_t i = 0; is_listed && i < records.count; i++) {
        const struct record *record = record_at(type, records, i);
        struct properties properties = describe_record(type, record, clock_wall_ms());
        is_listed = !amend || amend(call, home, record, &properties);
        if (properties.items[0].key)
            listing_add(call, &table, columns, &properties);
    }
    record_release_all(type, &records);
    return is_listed && listing_print(call, &table);
}
