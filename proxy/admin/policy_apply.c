#include "proxy/admin/policy_apply.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/admin/constraints.h"
#include "proxy/admin/policy_read.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/policy/kind/kind.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/rule_record.h"
#include "proxy/sandbox/environment.h"

union any_record {
    struct record record;
    struct secret_record secret;
    struct agent_record agent;
    struct rule_record rule;
    struct capture_record capture;
};

/* A record of the store or of the file, by the identity of its item. */
struct known {
    char *identity; /* first, so that a pointer to one is a key of the tree */
    const struct record *stored;
    bool is_wanted;
};

/* The work on one list. */
struct pass {
    struct store_txn *txn;
    int64_t now_ms;
    enum section_id id;
    const struct section *section;
    struct record_array stored;
    void *known;
    bool *changed; /* for each item of the list */
    union any_record draft;
};

static void free_known(void *item)
{
    free(((struct known *)item)->identity);
    free(item);
}

static void pass_release(struct pass *pass)
{
    tdestroy(pass->known, free_known);
    record_release(pass->section->type, &pass->draft.record);
    record_release_all(pass->section->type, &pass->stored);
    free(pass->changed);
}

/* Finds or adds. NULL without memory. */
static struct known *look_up(struct pass *pass, const struct record *record)
{
    SCOPED(json_free) cJSON *item = policy_item(pass->section, record);
    SCOPED(buffer_release) struct buffer identity = BUFFER_UP_TO(OUTPUT_MAX);
    policy_append_identity(&identity, pass->section, item);
    struct known *fresh = item && !identity.failed ? calloc(1, sizeof *fresh) : NULL;
    if (!fresh)
        return NULL;
    fresh->identity = strdup(buffer_string(&identity));
    struct known *const *node = fresh->identity ? tsearch(fresh, &pass->known, text_order) : NULL;
    struct known *found = node ? *node : NULL;
    if (found != fresh)
        free_known(fresh);
    return found;
}

static const struct record *stored_at(const struct pass *pass, size_t index)
{
    return (const void *)((const char *)pass->stored.items + index * pass->section->type->size);
}

static bool load_stored(struct pass *pass, struct error *error)
{
    if (!record_load_all(pass->section->type, pass->txn, &pass->stored, error))
        return false;
    for (size_t i = 0; i < pass->stored.count; i++) {
        struct known *known = look_up(pass, stored_at(pass, i));
        if (!known)
            return error_set(error, "out of memory");
        known->stored = stored_at(pass, i);
    }
    return true;
}

/* The stored record of the item's name, or else a new one. */
static bool start_draft(struct pass *pass, const cJSON *item, struct error *error)
{
    union any_record *draft = &pass->draft;
    record_release(pass->section->type, &draft->record);
    if (pass->id == SECTION_RULES)
        return rule_record_init(&draft->rule, RULE_DENY, "", pass->now_ms, error);
    if (pass->id == SECTION_CAPTURES)
        return capture_record_init(&draft->capture, "", pass->now_ms, error);

    struct slice name = audit_json_text(item, "name");
    struct slice found = {0};
    if (!store_get(pass->txn, record_table(pass->section->type), name, &found, error))
        return false;
    if (found.data)
        return record_get(pass->section->type, pass->txn, name.data, &draft->record, error);
    if (pass->id == SECTION_AGENTS)
        return agent_record_init(&draft->agent, name.data, pass->now_ms, error);
    return error_set(error, "this home has no such secret, and a policy holds no values: "
                            "run 'coatcheck secret add' first");
}

static bool check_templates(const struct text_list *lines, struct error *error)
{
    for (size_t i = 0; i < lines->count; i++) {
        struct slice rest = slice_of(lines->items[i]);
        if (!strchr(rest.data, '='))
            return error_set(error, "each line of a login is NAME=TEMPLATE");
        if (!variable_check_name(slice_cut(&rest, '='), error) ||
            !login_check_template(rest.data, error))
            return false;
    }
    return true;
}

/* What the commands see to, and a put takes for granted. */
static bool settle_secret(const struct secret_record *before, struct secret_record *after,
                          struct error *error)
{
    if (!slice_equal(slice_of(before->kind), slice_of(after->kind)))
        return error_set(error, "its \"kind\" cannot change, since its value was made for that");
    if (environment_is_reserved(after->env))
        return error_set(error, "coatcheck sets %s itself; choose another \"env\"", after->env);
    if (kind_of(after)->minter)
        minted_void(&after->minted);
    return check_templates(&after->login.env, error) &&
           check_templates(&after->login.env_elsewhere, error) &&
           check_templates(&after->login.files, error);
}

static bool write_item(struct pass *pass, const cJSON *item, bool *changed, struct error *error)
{
    struct record *draft = &pass->draft.record;
    if (!start_draft(pass, item, error) || !policy_read_item(pass->section, item, draft, error))
        return false;
    if (!policy_includes(pass->id, draft))
        return error_set(error, "what was captured, or is of one 'run', has no place in a policy");
    struct known *known = look_up(pass, draft);
    if (!known)
        return error_set(error, "out of memory");
    if (known->is_wanted)
        return error_set(error, "it is in the list twice");
    known->is_wanted = true;

    SCOPED(json_free)
    cJSON *old = known->stored ? policy_item(pass->section, known->stored) : NULL;
    SCOPED(json_free) cJSON *new = policy_item(pass->section, draft);
    *changed = !cJSON_Compare(old, new, true);
    if (!*changed)
        return true;
    if (pass->id == SECTION_RULES)
        return rule_record_put(pass->txn, &pass->draft.rule, error);
    if (pass->id == SECTION_CAPTURES)
        return capture_record_put(pass->txn, &pass->draft.capture, error);
    return (pass->id != SECTION_SECRETS || !known->stored ||
            settle_secret((const struct secret_record *)known->stored, &pass->draft.secret,
                          error)) &&
           record_write(pass->section->type, pass->txn, draft, error);
}

/*
 * A file cannot show the logins that a capture has taken, and any edit makes it another capture.
 * Agents were removed earlier, with their tokens, so those that are left have a holder that stays.
 */
static bool check_no_login_is_lost(const struct pass *pass, const struct capture_record *capture,
                                   struct error *error)
{
    SCOPED(secret_records_release) struct secret_records secrets = {0};
    if (!record_load_linked(&secret_record_type, pass->txn, LINK_CAPTURE, capture->record.name,
                            &secrets.all, error))
        return false;
    for (size_t i = 0; i < secrets.count; i++) {
        const struct secret_record *secret = &secrets.items[i];
        if (text_equal(secret->captured.capture, capture->record.name) &&
            !record_is_expired(secret->expires_ms, pass->now_ms))
            return error_set(error,
                             "captures: changing or removing the one for %s would lose the login "
                             "of %s; if that is meant, first run 'coatcheck capture rm %s'",
                             capture->pattern, secret->captured.agent, capture->record.name);
    }
    return true;
}

static bool remove_unwanted(struct pass *pass, struct error *error)
{
    static bool (*const removers[SECTION_COUNT])(struct store_txn *, const char *,
                                                 struct error *) = {
        [SECTION_AGENTS] = agent_record_delete,
        [SECTION_RULES] = rule_record_delete,
        [SECTION_CAPTURES] = capture_record_delete,
    };
    for (size_t i = 0; removers[pass->id] && i < pass->stored.count; i++) {
        const struct record *record = stored_at(pass, i);
        const struct known *known = look_up(pass, record);
        if (!known)
            return error_set(error, "out of memory");
        if (known->is_wanted || !policy_includes(pass->id, record))
            continue;
        if (pass->id == SECTION_CAPTURES &&
            !check_no_login_is_lost(pass, (const struct capture_record *)record, error))
            return false;
        if (!removers[pass->id](pass->txn, record->name, error))
            return false;
    }
    return true;
}

static bool write_list(struct pass *pass, const cJSON *document, struct error *error)
{
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(document, pass->section->key);
    if (!list)
        return true;
    pass->changed = calloc((size_t)cJSON_GetArraySize(list) + 1, sizeof *pass->changed);
    if (!pass->changed)
        return error_set(error, "out of memory");
    if (!load_stored(pass, error))
        return false;
    size_t index = 0;
    for (const cJSON *item = list->child; item; item = item->next, index++) {
        if (!write_item(pass, item, &pass->changed[index], error))
            return policy_blame(pass->section, index, item, error);
    }
    return remove_unwanted(pass, error);
}

static bool put_again(struct pass *pass, const cJSON *item, struct error *error)
{
    return start_draft(pass, item, error) &&
           (pass->id == SECTION_SECRETS ? secret_record_put(pass->txn, &pass->draft.secret, error)
                                        : agent_record_put(pass->txn, &pass->draft.agent, error));
}

static bool check_list(struct pass *pass, const cJSON *document, struct error *error)
{
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(document, pass->section->key);
    size_t index = 0;
    for (const cJSON *item = pass->changed ? list->child : NULL; item; item = item->next, index++) {
        if (pass->changed[index] && !put_again(pass, item, error))
            return policy_blame(pass->section, index, item, error);
    }
    return true;
}

static bool check_captures_apart(struct store_txn *txn, struct error *error)
{
    SCOPED(capture_records_release) struct capture_records all = {0};
    if (!capture_records_load(txn, &all, error))
        return false;
    for (size_t i = 0; i < all.count; i++) {
        for (size_t k = 0; k < i; k++) {
            if (capture_record_rivals(&all.items[i], &all.items[k]))
                return error_set(error, "captures: two are for %s, and for the same agents",
                                 all.items[i].pattern);
        }
    }
    return true;
}

bool policy_apply(const cJSON *document, struct store_txn *txn, int64_t now_ms, struct error *error)
{
    struct pass passes[SECTION_COUNT];
    for (enum section_id id = 0; id < SECTION_COUNT; id++)
        passes[id] = (struct pass){txn, now_ms, id, .section = &policy_sections[id]};
    /* Secrets and agents are checked against each other, so only once all of them are written. */
    bool applied = write_list(&passes[SECTION_SECRETS], document, error) &&
                   write_list(&passes[SECTION_AGENTS], document, error) &&
                   check_list(&passes[SECTION_AGENTS], document, error) &&
                   check_list(&passes[SECTION_SECRETS], document, error) &&
                   write_list(&passes[SECTION_RULES], document, error) &&
                   write_list(&passes[SECTION_CAPTURES], document, error) &&
                   check_captures_apart(txn, error);
    for (enum section_id id = 0; id < SECTION_COUNT; id++)
        pass_release(&passes[id]);
    return applied;
}
