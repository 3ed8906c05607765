/*
 * A record as an answer, and its entity tag.
 *
 * A tag is "VERSION.STATE". The version changes with all that an operator can change, and the state
 * with the rest of the answer, such as what is used of a budget. A write compares only the version,
 * so that an agent's traffic cannot keep an operator's edit from going through.
 */
#include <sodium.h>
#include <stdio.h>

#include "proxy/admin/policy_item.h"
#include "proxy/admin/usage.h"
#include "proxy/api/record.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"

enum {
    TAG_PART_SIZE = 2 * crypto_generichash_BYTES_MIN + 1
};

/* Tags */

static void hash_text(struct slice text, char part[static TAG_PART_SIZE])
{
    unsigned char hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, (const unsigned char *)text.data, text.length, NULL, 0);
    sodium_bin2hex(part, TAG_PART_SIZE, hash, sizeof hash);
}

/* A secret's value counts only by when it was rotated, so no tag can test a guess of it. */
static bool make_version(const struct record_type *type, const struct record *record,
                         char version[static TAG_PART_SIZE])
{
    static const char *const local_keys[] = {"paused", "placeholder", "rotated"};
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(STORE_SIZE_MAX);
    struct json_writer json = {&text, .keeps_bytes = true};
    json_open(&json, NULL, '{');
    json_string(&json, "uid", record->uid);
    for (const struct record_field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        bool counts = !field->is_local;
        for (size_t i = 0; i < COUNT_OF(local_keys); i++)
            counts |= text_equal(field->key, local_keys[i]);
        if (counts)
            record_write_field(&json, record, field);
    }
    /* An agent's key is random, and too long to guess. */
    unsigned char key[SECRET_DIGEST_SIZE] = {0};
    if (type == &agent_record_type && ((const struct agent_record *)record)->key)
        secret_digest(((const struct agent_record *)record)->key, key);
    buffer_append(&text, (struct slice){(const char *)key, sizeof key});
    hash_text(buffer_view(&text), version);
    return !text.failed;
}

/* Whether a field is `*`, or lists a tag that starts so. See RFC 9110 section 13.1. */
static bool has_tag(const char *field, const char *start, bool accepts_weak)
{
    for (struct slice rest = slice_of(field); rest.length;) {
        struct slice tag = slice_trim(slice_cut(&rest, ','));
        if (accepts_weak && slice_starts_with(tag, SLICE("W/")))
            tag = slice_drop(tag, SLICE("W/").length);
        if (slice_equal(tag, SLICE("*")) || slice_starts_with(tag, slice_of(start)))
            return true;
    }
    return false;
}

bool api_is_conditional(const struct api_call *call)
{
    return call->request->console.if_match || call->request->console.if_none_match;
}

bool api_meets_conditions(const struct api_call *call, const struct record *record)
{
    const struct ipc_console *request = &call->request->console;
    char version[TAG_PART_SIZE];
    char start[sizeof "\"." + TAG_PART_SIZE];
    if (!make_version(call->route->type, record, version))
        return false;
    (void)snprintf(start, sizeof start, "\"%s.", version);
    return (!request->if_match || has_tag(request->if_match, start, false)) &&
           !has_tag(request->if_none_match, start, true);
}

/* Members */

/* Unlike a policy file, an answer has every key, but for those that `show` leaves out too. */
static void write_field(struct json_writer *json, const struct record *record,
                        const struct record_field *field)
{
    size_t length = buffer_length(json->out);
    policy_write_field(json, record, field);
    if (buffer_length(json->out) > length || field->is_hidden)
        return;
    if (field->type == FIELD_FLAG)
        json_bool(json, field->key, false);
    else
        buffer_append_text(json_value(json, field->key), field->type == FIELD_LIST ? "[]" : "null");
}

/* Only what the schema or a policy file has is written, so a new local field stays private. */
static bool write_members(struct api_call *call, const struct record *record,
                          struct properties *properties)
{
    const struct record_type *type = call->route->type;
    if (!describe_usage(call->home, type, record, properties, &call->error))
        return false;
    for (const struct api_member *member = call->route->answer->members; member->name; member++) {
        const struct property *property = properties_find(properties, member->name);
        if (property)
            property_write(&call->json, property);
    }
    for (size_t i = 0; i < type->field_count; i++) {
        if (!type->fields[i].is_local)
            write_field(&call->json, record, &type->fields[i]);
    }
    return true;
}

bool api_write_item(struct api_call *call, const struct record *record)
{
    struct properties properties = describe_record(call->route->type, record, clock_wall_ms());
    json_open(&call->json, NULL, '{');
    bool is_written = write_members(call, record, &properties);
    json_close(&call->json, '}');
    return is_written;
}

static bool add_holders(struct api_call *call, const struct record *record,
                        struct secret_holders *holders, struct properties *properties)
{
    if (call->route->type != &secret_record_type)
        return true;
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(call->home), STORE_READ, &call->error);
    return txn && describe_holders(txn, (const struct secret_record *)record, holders, properties,
                                   &call->error);
}

bool api_answer_record(struct api_call *call, const struct record *record, const char *token)
{
    struct json_writer *json = &call->json;
    SCOPED(secret_holders_release) struct secret_holders holders = {0};
    struct properties properties = describe_record(call->route->type, record, clock_wall_ms());
    json_open(json, NULL, '{');
    if (!add_holders(call, record, &holders, &properties) ||
        !write_members(call, record, &properties))
        return false;

    char version[TAG_PART_SIZE], state[TAG_PART_SIZE];
    char tag[sizeof "\".\"" + sizeof version + sizeof state];
    if (!make_version(call->route->type, record, version))
        return error_no_memory(&call->error);
    hash_text(buffer_view(json->out), state);
    (void)snprintf(tag, sizeof tag, "\"%s.%.8s\"", version, state);

    if (token)
        json_string(json, "token", token);
    property_write(json, &(struct property){"warnings", PROPERTY_LIST, .list = &call->warnings});
    json_close(json, '}');
    if (text_equal(call->route->method, "GET") &&
        has_tag(call->request->console.if_none_match, tag, true)) {
        call->status = 304;
        buffer_clear(json->out);
    }
    return api_add_field(call, "ETag: %s", tag);
}
