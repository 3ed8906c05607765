#include "proxy/cli/property.h"

#include <string.h>

#include "proxy/admin/usage.h"
#include "proxy/base/clock.h"

static void write_object(struct json_writer *json, const struct properties *properties)
{
    json_open(json, NULL, '{');
    for (const struct property *property = properties->items; property->key; property++)
        property_write(json, property);
    json_close(json, '}');
}

static void add_cell(struct table *table, const struct property *property)
{
    SCOPED(buffer_release) struct buffer cell = BUFFER_UP_TO(OUTPUT_MAX);
    property_append_value(&cell, property);
    table_add_cell(table, buffer_view(&cell));
    table->cells.failed |= cell.failed;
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

bool run_show_record(struct call *call)
{
    const struct record_type *type = call->command->type;
    union any_record found;
    memset(&found, 0, sizeof found);
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct store_txn *txn = call_begin_reading(call, home);
    bool is_shown = txn && record_get(type, txn, call->operands[0], &found.record, &call->error);
    store_abort(&txn);
    if (is_shown) {
        struct properties properties = describe_record(type, &found.record, clock_wall_ms());
        is_shown = describe_usage(home, type, &found.record, &properties, &call->error) &&
                   properties_show(call, &properties);
    }
    record_release(type, &found.record);
    return is_shown;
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
        is_listed = describe_usage(home, type, record, &properties, &call->error) &&
                    (!amend || amend(call, home, record, &properties));
        if (properties.items[0].key)
            listing_add(call, &table, columns, &properties);
    }
    record_release_all(type, &records);
    return is_listed && listing_print(call, &table);
}
