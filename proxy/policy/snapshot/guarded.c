#include "proxy/policy/snapshot/guarded.h"

#include "proxy/policy/snapshot/tables.h"
#include "proxy/policy/snapshot/tokens.h"
#include "tokenizer/shape/shape.h"

/* Both are of struct matcher_entry. */
struct lists {
    struct buffer all, with_short_parts;
};

static void add(struct lists *lists, struct matcher_entry entry)
{
    if (!entry.value)
        return;
    struct slice bytes = {(const char *)&entry, sizeof entry};
    buffer_append(&lists->all, bytes);
    if (shape_has_short_part(entry.value))
        buffer_append(&lists->with_short_parts, bytes);
}

/* The placeholder stands for the first part. */
static void add_key(struct lists *lists, const struct kind_key *key, struct matcher_entry entry)
{
    for (size_t i = 0; i < KIND_PARTS_MAX; i++) {
        entry.value = kind_key_private(key, i);
        add(lists, entry);
        entry.placeholder = SLICE("");
    }
}

static void add_secret(struct lists *lists, const struct credential *credential)
{
    const struct secret_record *record = credential->record;
    struct matcher_entry entry = {
        .name = record->record.name,
        .placeholder = credential->placeholder,
        .source = record->captured.agent ? VALUE_ISSUED : VALUE_REGISTERED,
    };
    add_key(lists, &credential->key, entry);
    entry.placeholder = SLICE("");
    entry.is_old = true;
    for (size_t i = 0; i < credential->old.count; i++)
        add_key(lists, &credential->old.items[i], entry);
}

/* A refresh token replaces a part of the registered value, and so counts as registered. */
static void add_tokens(struct lists *lists, const struct tokens *tokens)
{
    const char *name = tokens->record->record.name;
    for (size_t i = 0; i < MINTED_TOKENS_KEPT; i++)
        add(lists, (struct matcher_entry){
                       .name = name, .value = tokens->access_tokens[i], .source = VALUE_ISSUED});
    for (size_t i = 0; i < MINTED_REFRESH_TOKENS_KEPT; i++)
        add(lists, (struct matcher_entry){
                       .name = name, .value = tokens->refresh_tokens[i], .is_old = i > 0});
}

static struct matcher *index_list(const struct buffer *list, enum matcher_scope scope)
{
    const struct matcher_entry *entries = (const void *)buffer_view(list).data;
    return list->failed ? NULL : matcher_new(entries, buffer_length(list) / sizeof *entries, scope);
}

bool guarded_build(struct snapshot *snapshot, struct error *error)
{
    struct lists lists = {BUFFER_UP_TO(STORE_SIZE_MAX), BUFFER_UP_TO(STORE_SIZE_MAX)};
    for (size_t i = 0; i < snapshot->secret_records.count; i++)
        add_secret(&lists, &snapshot->credentials[i]);
    for (size_t i = 0; i < snapshot->token_count; i++)
        add_tokens(&lists, &snapshot->tokens[i]);
    for (size_t i = 0; i < snapshot->agent_records.count; i++) {
        const struct agent *agent = &snapshot->agents[i];
        add(&lists, (struct matcher_entry){
                        .name = agent->key_name, .value = agent->key, .source = VALUE_ISSUED});
    }

    bool has_short = buffer_length(&lists.with_short_parts) || lists.with_short_parts.failed;
    snapshot->matcher = index_list(&lists.all, MATCHER_SHARED);
    snapshot->short_matcher = has_short ? index_list(&lists.with_short_parts, MATCHER_SHORT) : NULL;
    buffer_release(&lists.all);
    buffer_release(&lists.with_short_parts);
    return (snapshot->matcher && (!has_short || snapshot->short_matcher)) ||
           error_set(error, "out of memory");
}

void guarded_release(struct snapshot *snapshot)
{
    matcher_free(&snapshot->matcher);
    matcher_free(&snapshot->short_matcher);
}

struct scan_rules guarded_in_records(const struct snapshot *snapshot)
{
    return (struct scan_rules){.shared = snapshot->matcher,
                               .own = snapshot->short_matcher,
                               .guards_issued = true,
                               .credentials = CREDENTIALS_REFUSED};
}
