/*
 * The journal only says where to look. The follower keeps sums of its own, of the very
 * versions that it has shown, and those must come out as the head's. So a record that was put back
 * is noticed even where a later commit has edited it.
 */
#include "proxy/store/follower.h"

#include <search.h>
#include <stdlib.h>

#include "proxy/store/internal.h"

struct store_version {
    struct slice place; /* it points to `text` */
    struct store_sum hash;
    char text[];
};

struct store_follower {
    struct store_head seen;
    void *versions; /* a tree of tsearch(3) */
};

struct store_pass {
    struct store_txn *txn;
    struct store_follower *follower;
    const struct store_observer *observer;
    enum store_table table;
};

static int compare_versions(const void *a, const void *b)
{
    return slice_compare(*(const struct slice *)a, *(const struct slice *)b);
}

/* `encrypted.data` is NULL for a record that is gone. */
static bool show_record(void *context, struct slice key, struct slice encrypted,
                        struct error *error)
{
    const struct store_pass *pass = context;
    struct store_follower *follower = pass->follower;
    struct store_sum *sum = &follower->seen.sums[pass->table];
    const struct store_place place = place_of(SLICE(""), pass->table, key);
    const struct slice text = place_text(&place);
    struct store_version **found = tfind(&text, &follower->versions, compare_versions);
    struct store_version *version = found ? *found : NULL;
    const struct store_sum hash = store_hash_version(pass->txn, pass->table, key, encrypted);
    /* Several commits may name one record, which is read only as it is now. */
    if (version ? memcmp(&version->hash, &hash, sizeof hash) == 0 : !encrypted.data)
        return true;
    if (version) {
        sum_subtract(sum, version->hash);
        tdelete(version, &follower->versions, compare_versions);
        free(version);
    }

    struct slice value = {0};
    if (encrypted.data) {
        version = malloc(sizeof *version + text.length);
        if (!version)
            return error_no_memory(error);
        *version = (struct store_version){{version->text, text.length}, hash};
        memcpy(version->text, text.data, text.length);
        if (!tsearch(version, &follower->versions, compare_versions)) {
            free(version);
            return error_no_memory(error);
        }
        sum_add(sum, hash);
        if (!store_open_record(pass->txn, pass->table, key, encrypted, &pass->txn->value, &value,
                               error))
            return false;
    }
    return pass->observer->change(pass->observer->context, pass->table, key, value, error);
}

static bool show_commit(struct store_pass *pass, uint64_t generation, struct error *error)
{
    const struct store_place place = journal_place(generation);
    SCOPED(buffer_release) struct buffer entry = BUFFER_UP_TO(JOURNAL_ENTRY_MAX);
    bool is_shown = store_get_meta(pass->txn, pass->txn->key, place_text(&place), &entry);
    for (struct slice rest = buffer_view(&entry); is_shown && rest.length;) {
        struct slice changed = slice_cut(&rest, '\0');
        struct slice key = slice_drop(changed, 1);
        struct slice encrypted = {0};
        pass->table = (enum store_table)(changed.data[0] - '0');
        is_shown = database_get(pass->txn->file, pass->table, key, &encrypted, error) &&
                   show_record(pass, key, encrypted, error);
    }
    return is_shown;
}

static bool check_sums(struct store_pass *pass, struct error *error)
{
    pass->follower->seen.generation = store_generation(pass->txn);
    for (enum store_table table = 0; is_followed(table); table++) {
        if (!store_check_sum(pass->txn, table, &pass->follower->seen.sums[table], error))
            return false;
    }
    return true;
}

static bool show_journal(struct store_pass *pass)
{
    uint64_t generation = pass->follower->seen.generation;
    while (generation < store_generation(pass->txn)) {
        if (!show_commit(pass, ++generation, ERROR_IGNORED))
            return false;
    }
    return check_sums(pass, ERROR_IGNORED);
}

static bool show_all(struct store_pass *pass, struct error *error)
{
    if (!pass->observer->restart(pass->observer->context, error))
        return false;
    for (pass->table = 0; is_followed(pass->table); pass->table++) {
        if (!database_each(pass->txn->file, pass->table, SLICE(""), show_record, pass, error))
            return false;
    }
    return check_sums(pass, error);
}

/* Whatever keeps the journal from serving, reading everything either mends it or names it. */
bool store_follow(struct store_txn *txn, struct store_follower **follower,
                  const struct store_observer *observer, struct error *error)
{
    struct store_pass pass = {txn, *follower, .observer = observer};
    if (*follower && show_journal(&pass))
        return true;
    store_follower_free(follower);
    pass.follower = *follower = calloc(1, sizeof **follower);
    if (*follower ? show_all(&pass, error) : error_no_memory(error))
        return true;
    store_follower_free(follower);
    return false;
}

void store_follower_free(struct store_follower **follower)
{
    if (*follower)
        tdestroy((*follower)->versions, free);
    free(*follower);
    *follower = NULL;
}
