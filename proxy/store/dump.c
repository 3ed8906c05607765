#include "proxy/store/dump.h"

#include <stdio.h>

#include "proxy/store/records.h"
#include "tokenizer/base/encode.h"

enum {
    CHAIN_IN_KEY = 12, /* what is random at the start of a key of STORE_AUDIT_FILES */
    CONTEXT_MAX = 1024,
};

static enum dump_part part_of(enum store_table table, struct slice key)
{
    if (table == STORE_KEYS && slice_equal(key, SLICE(AUDIT_KEY_RECORD)))
        return DUMP_AUDIT_KEY;
    if (table == STORE_AUDIT_FILES)
        return DUMP_AUDIT_FILES;
    return table == STORE_LEASES || table == STORE_REPLIES || table == STORE_SYNCS ? DUMP_LEASES
                                                                                   : DUMP_POLICY;
}

/* It differs from that in the store, so a value from a backup cannot be planted there. */
static struct buffer context_of(enum store_table table, struct slice key)
{
    struct buffer context = BUFFER_UP_TO(CONTEXT_MAX);
    buffer_printf(&context, "dump %s %.*s", store_table_name(table), SLICE_ARGS(key));
    return context;
}

/* Writing */

struct dump_writer {
    struct store_txn *txn;
    enum store_table table;
    unsigned parts;
    struct buffer *lines;
};

static bool write_line(const struct dump_writer *writer, struct slice key, struct slice value,
                       struct slice uid, struct error *error)
{
    buffer_printf(writer->lines, "%s ", store_table_name(writer->table));
    base64_encode(writer->lines, key);
    buffer_append_byte(writer->lines, ' ');
    base64_encode(writer->lines, value);
    buffer_printf(writer->lines, "%s%.*s\n", uid.length ? " " : "", SLICE_ARGS(uid));
    return !writer->lines->failed || error_no_memory(error);
}

/* In both formats, a record of the policy begins with its uid. */
static struct slice uid_in(struct slice record)
{
    return slice_take(slice_drop(record, SLICE("{\"uid\":\"").length), RECORD_UID_SIZE - 1);
}

static bool write_encrypted(void *context, struct slice key, struct slice value,
                            struct error *error)
{
    const struct dump_writer *writer = context;
    if (!(writer->parts & part_of(writer->table, key)))
        return true;
    SCOPED(buffer_release) struct buffer place = context_of(writer->table, key);
    SCOPED(buffer_release) struct buffer encrypted = BUFFER_UP_TO(STORE_SIZE_MAX);
    if (place.failed || !encrypt(store_key(writer->txn), buffer_view(&place), value, &encrypted))
        return error_no_memory(error);
    struct slice uid = record_type_of(writer->table) ? uid_in(value) : SLICE("");
    return write_line(writer, key, buffer_view(&encrypted), uid, error);
}

/* The audit log's key is fetched alone, so that a restore can keep it beside a damaged CA. */
bool dump_write(struct store_txn *txn, unsigned parts, struct buffer *lines, struct error *error)
{
    struct dump_writer writer = {txn, STORE_KEYS, parts, lines};
    struct slice key = {0};
    if (parts & DUMP_AUDIT_KEY &&
        !(store_get(txn, STORE_KEYS, SLICE(AUDIT_KEY_RECORD), &key, error) &&
          (key.data || store_fail_damaged(error, "it lacks", AUDIT_KEY_RECORD)) &&
          write_encrypted(&writer, SLICE(AUDIT_KEY_RECORD), key, error)))
        return false;
    writer.parts &= ~(unsigned)DUMP_AUDIT_KEY;
    for (writer.table = 0; writer.table < STORE_META; writer.table++) {
        if (parts & part_of(writer.table, SLICE("")) &&
            !store_each(txn, writer.table, write_encrypted, &writer, error))
            return false;
    }
    return true;
}

static bool write_as_it_is(void *writer, struct slice key, struct slice value, struct error *error)
{
    return write_line(writer, key, value, SLICE(""), error);
}

bool dump_write_format_3(struct database_txn *txn, struct buffer *lines, struct error *error)
{
    struct dump_writer writer = {.lines = lines};
    for (; writer.table < STORE_LATER_TABLES; writer.table++) {
        if (!database_each(txn, writer.table, SLICE(""), write_as_it_is, &writer, error))
            return false;
    }
    return true;
}

/* Format 3 */

/* Its fields that hold secrets, of which the items of a list come oldest first. */
static const struct {
    enum store_table table;
    const char *key;
    const char *role; /* with the record's name and uid, it was the context of each value */
    const char *key_now;
} format_3_secrets[] = {
    {STORE_SECRETS, "value", "secret", "value"},
    {STORE_SECRETS, "earlier", "previous value of", "old"},
    {STORE_SECRETS, "previous", "previous value of", "old"},
    {STORE_SECRETS, "tokens", "token of", "tokens"},
    {STORE_SECRETS, "refresh_tokens", "token of", "refresh_tokens"},
    {STORE_SECRETS, "refresh_root", "token of", "refresh_root"},
    {STORE_AGENTS, "key", "key of the agent", "key"},
};

/* Appends the stored form that record.h describes. */
static bool upgrade_record(const struct master_key *master, enum store_table table,
                           struct slice name, struct slice text, struct buffer *out)
{
    SCOPED(json_free) cJSON *json = cJSON_ParseWithLength(text.data, text.length);
    SCOPED(buffer_release) struct buffer secrets = BUFFER_UP_TO(STORE_SIZE_MAX);
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(STORE_SIZE_MAX);
    bool is_sound = cJSON_IsObject(json);
    for (size_t i = 0; is_sound && i < COUNT_OF(format_3_secrets); i++) {
        if (format_3_secrets[i].table != table)
            continue;
        char context[CONTEXT_MAX];
        (void)snprintf(context, sizeof context, "%s:%.*s:%.*s", format_3_secrets[i].role,
                       SLICE_ARGS(name), SLICE_ARGS(uid_in(text)));
        SCOPED(json_free)
        cJSON *field = cJSON_DetachItemFromObjectCaseSensitive(json, format_3_secrets[i].key);
        for (const cJSON *item = cJSON_IsArray(field) ? field->child : field; is_sound && item;
             item = item->next) {
            buffer_clear(&value);
            is_sound =
                decrypt_format_3(master, slice_of(context), slice_of(item->valuestring), &value);
            buffer_printf(&secrets, "\n%s ", format_3_secrets[i].key_now);
            base64_encode(&secrets, buffer_view(&value));
        }
    }
    json_tree(&(struct json_writer){out, .keeps_bytes = true}, NULL, json);
    buffer_append(out, buffer_view(&secrets));
    out->failed |= secrets.failed || value.failed;
    return is_sound;
}

static bool upgrade(const struct master_key *master, enum store_table table, struct slice key,
                    struct slice value, struct buffer *out)
{
    if (record_type_of(table))
        return upgrade_record(master, table, key, value, out);
    if (table != STORE_AUDIT_FILES)
        return decrypt_format_3(master, key, value, out);
    buffer_append(out, value);
    return true;
}

/* Reading */

struct dump_line {
    enum store_table table; /* STORE_META if it names none */
    struct buffer key, value;
    struct slice uid;
};

static void line_release(struct dump_line *line)
{
    buffer_release(&line->key);
    buffer_release(&line->value);
}

static bool read_line(struct slice text, struct dump_line *line)
{
    *line =
        (struct dump_line){.key = BUFFER_UP_TO(CONTEXT_MAX), .value = BUFFER_UP_TO(STORE_SIZE_MAX)};
    struct slice name = slice_cut(&text, ' ');
    while (line->table < STORE_META && !slice_equal(name, slice_of(store_table_name(line->table))))
        line->table++;
    bool is_read = base64_decode(&line->key, slice_cut(&text, ' ')) &&
                   base64_decode(&line->value, slice_cut(&text, ' '));
    line->uid = text.length ? text : uid_in(buffer_view(&line->value));
    return is_read && !line->key.failed && !line->value.failed;
}

static bool load_line(struct store_txn *txn, const struct dump *dump, const struct dump_line *line,
                      struct error *error)
{
    struct slice key = buffer_view(&line->key);
    struct slice value = buffer_view(&line->value);
    SCOPED(buffer_release) struct buffer context = context_of(line->table, key);
    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(STORE_SIZE_MAX);
    bool is_open = dump->format == STORE_FORMAT
                       ? decrypt(dump->key, buffer_view(&context), value, &plain)
                       : upgrade(dump->key, line->table, key, value, &plain);
    if (plain.failed || context.failed)
        return error_no_memory(error);
    const struct record_type *type = record_type_of(line->table);
    /*
     * Format 3 kept a damaged record, and refused all requests until the operator had removed it.
     * That goes on: dropping it might drop a deny, and failing here would lock the whole home.
     */
    if (!is_open && type && dump->format != STORE_FORMAT)
        return store_put(txn, line->table, key, SLICE("damaged"), error);
    if (!is_open)
        return error_set(error, "the record %.*s cannot be decrypted", SLICE_ARGS(key));
    return type ? record_write_text(type, txn, key, buffer_view(&plain), error)
                : store_put(txn, line->table, key, buffer_view(&plain), error);
}

bool dump_load(struct store_txn *txn, const struct dump *dump, unsigned parts, struct error *error)
{
    for (struct slice rest = dump->lines; rest.length;) {
        SCOPED(line_release) struct dump_line line = {0};
        bool is_read = read_line(slice_cut(&rest, '\n'), &line);
        if (line.table == STORE_META)
            return error_set(error, "there are records of a newer coatcheck; upgrade coatcheck");
        if (!is_read)
            return error_set(error, "cannot decode a record");
        if (parts & part_of(line.table, buffer_view(&line.key)) &&
            !load_line(txn, dump, &line, error))
            return false;
    }
    return true;
}

bool dump_is_related(struct store_txn *txn, struct slice lines, bool *is_related,
                     struct error *error)
{
    *is_related = false;
    while (lines.length && !*is_related) {
        SCOPED(line_release) struct dump_line line = {0};
        if (!read_line(slice_cut(&lines, '\n'), &line))
            continue;
        struct slice key = buffer_view(&line.key);
        struct slice stored = {0};
        struct error damage;
        if (record_type_of(line.table) && store_get(txn, line.table, key, &stored, &damage))
            *is_related = stored.data && slice_equal(uid_in(stored), line.uid);
        else if (line.table == STORE_AUDIT_FILES &&
                 !store_note_any_key(txn, line.table, slice_take(key, CHAIN_IN_KEY), is_related,
                                     error))
            return false;
    }
    return true;
}
