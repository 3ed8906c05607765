#include "proxy/store/records.h"

#include "proxy/store/keyring.h"
#include "tokenizer/base/encode.h"

struct dump {
    const char *table;
    struct buffer *lines;
};

static bool dump_record(void *context, struct slice key, struct slice value, struct error *error)
{
    const struct dump *dump = context;
    buffer_printf(dump->lines, "%s ", dump->table);
    base64_encode(dump->lines, key);
    buffer_append_byte(dump->lines, ' ');
    base64_encode(dump->lines, value);
    buffer_append_byte(dump->lines, '\n');
    return !dump->lines->failed || error_set(error, "out of memory");
}

bool records_dump(struct store_txn *txn, struct buffer *lines, struct error *error)
{
    for (enum store_table table = 0; store_table_name(table); table++) {
        if (!store_each(txn, table, dump_record, &(struct dump){store_table_name(table), lines},
                        error))
            return false;
    }
    return true;
}

/* What is random at the start of a record. Both are whole groups of base64. */
enum {
    CHAIN_IN_KEY = 12,
    UID_IN_VALUE = 39,
};

struct kinship {
    enum store_table table;
    struct slice lines;
    bool is_found;
};

static bool seek_record(void *context, struct slice key, struct slice value, struct error *error)
{
    struct kinship *kinship = context;
    if (kinship->is_found)
        return true;
    SCOPED(buffer_release) struct buffer start = BUFFER_UP_TO(STORE_SIZE_MAX);
    buffer_printf(&start, "%s ", store_table_name(kinship->table));
    if (kinship->table == STORE_AUDIT_FILES) {
        base64_encode(&start, slice_take(key, CHAIN_IN_KEY));
    } else {
        base64_encode(&start, key);
        buffer_append_byte(&start, ' ');
        base64_encode(&start, slice_take(value, UID_IN_VALUE));
    }
    kinship->is_found = slice_contains(kinship->lines, buffer_view(&start));
    return !start.failed || error_set(error, "out of memory");
}

bool records_are_related(struct store_txn *txn, struct slice lines, bool *is_related,
                         struct error *error)
{
    static const enum store_table tables[] = {STORE_AUDIT_FILES, STORE_SECRETS, STORE_AGENTS,
                                              STORE_RULES, STORE_CAPTURES};
    struct kinship kinship = {.lines = lines};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        kinship.table = tables[i];
        if (!store_each(txn, tables[i], seek_record, &kinship, error))
            return false;
    }
    *is_related = kinship.is_found;
    return true;
}

/* They tell of this home's log and of its running processes, which no backup knows better. */
static bool is_of_the_present(enum store_table table)
{
    return table == STORE_AUDIT_FILES || table == STORE_LEASES;
}

/* All that the first layout of sealed values was ever bound to. The list will not grow. */
static void list_first_bindings(struct slice key, struct slice value, struct buffer *bindings)
{
    static const char *const roles[] = {"secret", "previous value of", "key of the agent"};
    const struct slice field = SLICE("\"uid\":\"");
    struct slice rest = slice_drop(value, slice_find(value, field) + field.length);
    struct slice uid = slice_cut(&rest, '"');
    buffer_append(bindings, key);
    for (size_t i = 0; uid.length && i < COUNT_OF(roles); i++)
        buffer_printf(bindings, "\n%s:%.*s:%.*s", roles[i], SLICE_ARGS(key), SLICE_ARGS(uid));
}

static bool put_renewed(struct store_txn *txn, const struct records_load *load,
                        enum store_table table, struct slice key, struct slice value,
                        struct error *error)
{
    SCOPED(buffer_release) struct buffer bindings = BUFFER_UP_TO(STORE_SIZE_MAX);
    SCOPED(buffer_release) struct buffer renewed = BUFFER_UP_TO(STORE_SIZE_MAX);
    list_first_bindings(key, value, &bindings);
    const struct renewal renewal = {load->from, load->to, buffer_view(&bindings)};
    if (bindings.failed || !seal_renew_all(&renewal, value, &renewed))
        return error_set(error, "out of memory");
    return store_put(txn, table, key, buffer_view(&renewed), error);
}

static bool load_line(struct store_txn *txn, const struct records_load *load, struct slice line,
                      struct error *error)
{
    struct slice name = slice_cut(&line, ' ');
    enum store_table table = 0;
    while (store_table_name(table) && !slice_equal(name, slice_of(store_table_name(table))))
        table++;
    if (!store_table_name(table))
        return error_set(error, "there are records of a newer coatcheck; upgrade coatcheck");

    SCOPED(buffer_release) struct buffer key = BUFFER_UP_TO(STORE_SIZE_MAX);
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(STORE_SIZE_MAX);
    if (!base64_decode(&key, slice_cut(&line, ' ')) || !base64_decode(&value, line) || key.failed ||
        value.failed)
        return error_set(error, "cannot decode a record");
    bool of_audit = is_of_the_present(table) ||
                    (table == STORE_KEYS && slice_equal(buffer_view(&key), SLICE(KEYRING_PROOF)));
    return (of_audit && load->keeps_audit) ||
           put_renewed(txn, load, table, buffer_view(&key), buffer_view(&value), error);
}

/* Records go into fresh pages, since one that is edited may keep bytes of what it held. */
static bool clear(struct store_txn *txn, bool keeps_audit, struct error *error)
{
    struct slice audit_key = {0};
    if (keeps_audit && !store_get(txn, STORE_KEYS, SLICE(KEYRING_PROOF), &audit_key, error))
        return false;
    SCOPED(buffer_release) struct buffer kept = BUFFER_UP_TO(STORE_SIZE_MAX);
    buffer_append(&kept, audit_key);
    if (kept.failed)
        return error_set(error, "out of memory");
    for (enum store_table table = 0; store_table_name(table); table++) {
        if (!(keeps_audit && is_of_the_present(table)) && !store_clear(txn, table, error))
            return false;
    }
    return !keeps_audit ||
           store_put(txn, STORE_KEYS, SLICE(KEYRING_PROOF), buffer_view(&kept), error);
}

bool records_load(struct store_txn *txn, const struct records_load *load, struct error *error)
{
    if (!clear(txn, load->keeps_audit, error))
        return false;
    for (struct slice rest = load->lines; rest.length;) {
        if (!load_line(txn, load, slice_cut(&rest, '\n'), error))
            return false;
    }
    return true;
}
