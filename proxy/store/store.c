#include "proxy/store/store.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/store/internal.h"

#define FORMAT_KEY SLICE("format")
#define HEAD_KEY SLICE("head")

uint64_t store_stamp(struct store *store)
{
    return database_stamp(store->database);
}

bool store_try_lock(struct store *store, struct slice name, int *lock, struct error *error)
{
    return database_try_lock(store->database, name, lock, error);
}

bool store_test_lock(struct store *store, struct slice name, bool *is_locked, struct error *error)
{
    return database_test_lock(store->database, name, is_locked, error);
}

bool store_free_reserve(struct store *store)
{
    return database_free_reserve(store->database);
}

/* Transactions */

bool store_read_format(struct database_txn *txn, uint64_t *format, struct error *error)
{
    struct slice text = {0};
    return database_get(txn, STORE_META, FORMAT_KEY, &text, error) &&
           (slice_to_number(text, INT64_MAX, format) ||
            store_fail_damaged(error, "it lacks", "its format"));
}

/* The context of what STORE_META holds is its key, which starts with no digit as a record's does.
 */
static bool put_meta(struct store_txn *txn, struct slice key, struct slice plain,
                     struct error *error)
{
    SCOPED(buffer_release) struct buffer encrypted = BUFFER_UP_TO(STORE_SIZE_MAX);
    return (encrypt(txn->key, key, plain, &encrypted) || error_no_memory(error)) &&
           database_put(txn->file, STORE_META, key, buffer_view(&encrypted), error);
}

bool store_get_meta(const struct store_txn *txn, const struct master_key *key, struct slice name,
                    struct buffer *plain)
{
    struct slice encrypted = {0};
    return database_get(txn->file, STORE_META, name, &encrypted, ERROR_IGNORED) &&
           decrypt(key, name, encrypted, plain);
}

bool store_has_key(const struct store_txn *txn, const struct master_key *key)
{
    SCOPED(buffer_release) struct buffer head = BUFFER_UP_TO(sizeof txn->head);
    return store_get_meta(txn, key, HEAD_KEY, &head);
}

/* A key_test, which keeps what it has decrypted. */
static bool opens_head(void *context, const struct master_key *key)
{
    struct store_txn *txn = context;
    SCOPED(buffer_release) struct buffer head = BUFFER_UP_TO(sizeof txn->head);
    if (!store_get_meta(txn, key, HEAD_KEY, &head) ||
        buffer_length(&head) < offsetof(struct store_head, later_sums))
        return false;
    memcpy(&txn->head, buffer_bytes(&head), buffer_length(&head));
    txn->head.generation = be64toh(txn->head.generation);
    return true;
}

static struct store_txn *txn_new(struct database_txn **file, struct error *error)
{
    struct store_txn *txn = *file ? malloc(sizeof *txn) : NULL;
    if (txn)
        *txn = (struct store_txn){.file = *file,
                                  .journal = BUFFER_UP_TO(JOURNAL_ENTRY_MAX),
                                  .value = BUFFER_UP_TO(STORE_SIZE_MAX)};
    else if (*file)
        error_no_memory(error);
    *file = txn ? NULL : *file;
    return txn;
}

/* A newer coatcheck may migrate the store while this one has it open. */
static bool unlock(struct store_txn *txn, struct keyring *keyring, struct error *error)
{
    uint64_t format = 0;
    struct slice head = {0};
    if (!store_read_format(txn->file, &format, error) ||
        !database_get(txn->file, STORE_META, HEAD_KEY, &head, error))
        return false;
    if (format > STORE_FORMAT)
        return error_set(error, "the store now has format %" PRIu64 "; upgrade coatcheck", format);
    if (format < STORE_FORMAT || !head.data)
        return store_fail_damaged(error, "it lacks", "the head of format 4");
    txn->key = keyring_find(keyring, opens_head, txn, error);
    return txn->key != NULL;
}

struct store_txn *store_begin(struct store *store, enum store_access access, struct error *error)
{
    for (;;) {
        uint64_t stamp = store_stamp(store);
        SCOPED(database_abort)
        struct database_txn *file = database_begin(store->database, access, error);
        struct store_txn *txn = txn_new(&file, error);
        if (!txn || unlock(txn, store->keyring, error))
            return txn;
        store_abort(&txn);
        /* Otherwise the transaction may be from before a rotation, whose old key is gone. */
        if (store_stamp(store) == stamp)
            return NULL;
    }
}

/* Records go into fresh pages, since one that is edited may keep bytes of what it held. */
bool store_reset(struct store_txn *txn, const struct master_key *key, struct error *error)
{
    if (key) {
        master_key_free(&txn->key);
        txn->key = master_key_copy(key);
    }
    txn->head = (struct store_head){.generation = txn->head.generation};
    txn->has_written = txn->has_changed_policy = txn->journal.failed = true;
    bool is_reset = txn->key || error_no_memory(error);
    for (enum store_table table = 0; is_reset && table <= STORE_META; table++)
        is_reset = database_clear(txn->file, table, error);
    _Static_assert(STORE_FORMAT == 4, "the number is written on the next line");
    return is_reset && database_put(txn->file, STORE_META, FORMAT_KEY, SLICE("4"), error);
}

struct store_txn *store_begin_anew(struct database_txn **txn, const struct master_key *key,
                                   struct error *error)
{
    struct store_txn *anew = txn_new(txn, error);
    if (anew && !store_reset(anew, key, error))
        store_abort(&anew);
    return anew;
}

static bool write_journal(struct store_txn *txn, struct error *error)
{
    uint64_t generation = ++txn->head.generation;
    const struct store_place oldest = journal_place(generation - JOURNAL_COMMITS);
    const struct store_place newest = journal_place(generation);
    return database_delete(txn->file, STORE_META, place_text(&oldest), error) &&
           (txn->journal.failed ||
            put_meta(txn, place_text(&newest), buffer_view(&txn->journal), error));
}

bool store_commit(struct store_txn **txn, struct error *error)
{
    struct store_txn *self = *txn;
    bool is_written = !self->has_changed_policy || write_journal(self, error);
    self->head.generation = htobe64(self->head.generation);
    const struct slice head = {(const char *)&self->head, sizeof self->head};
    is_written = is_written && (!self->has_written || put_meta(self, HEAD_KEY, head, error)) &&
                 database_commit(&self->file, self->has_changed_policy, error);
    store_abort(txn);
    return is_written;
}

void store_abort(struct store_txn **txn)
{
    struct store_txn *self = *txn;
    if (!self)
        return;
    database_abort(&self->file);
    master_key_free(&self->key);
    buffer_release(&self->journal);
    buffer_release(&self->value);
    free(self);
    *txn = NULL;
}

bool store_is_short_of_room(const struct store_txn *txn)
{
    return database_is_short_of_room(txn->file);
}

void store_give_notice(struct store_txn *txn)
{
    database_give_notice(txn->file);
}

uint64_t store_generation(const struct store_txn *txn)
{
    return txn->head.generation;
}

const struct master_key *store_key(const struct store_txn *txn)
{
    return txn->key;
}

/* Records */

struct store_sum store_hash_version(const struct store_txn *txn, enum store_table table,
                                    struct slice key, struct slice encrypted)
{
    const struct store_place place = place_of(SLICE(""), table, key);
    struct store_sum hash;
    master_key_hash(txn->key, place_text(&place), slice_take(encrypted, ENCRYPT_NONCE_SIZE),
                    hash.bytes);
    return hash;
}

bool store_open_record(const struct store_txn *txn, enum store_table table, struct slice key,
                       struct slice encrypted, struct buffer *room, struct slice *value,
                       struct error *error)
{
    const struct store_place place = place_of(SLICE(""), table, key);
    buffer_clear(room);
    if (!decrypt(txn->key, place_text(&place), encrypted, room))
        return room->failed ? error_no_memory(error)
                            : error_set(error,
                                        "the stored record %.*s of the %s is damaged: it "
                                        "was altered",
                                        SLICE_ARGS(key), store_table_name(table));
    *value = buffer_length(room) ? buffer_view(room) : SLICE("");
    return true;
}

bool store_get(struct store_txn *txn, enum store_table table, struct slice key, struct slice *value,
               struct error *error)
{
    struct slice encrypted = {0};
    *value = encrypted;
    return database_get(txn->file, table, key, &encrypted, error) &&
           (!encrypted.data ||
            store_open_record(txn, table, key, encrypted, &txn->value, value, error));
}

bool store_has(struct store_txn *txn, enum store_table table, struct slice key, bool *is_there,
               struct error *error)
{
    struct slice encrypted = {0};
    bool is_known = database_get(txn->file, table, key, &encrypted, error);
    *is_there = encrypted.data != NULL;
    return is_known;
}

/*
 * Takes the stored version of a record out of its table's sum. If that version was put back by
 * someone else, it was not in the sum, which stays wrong: no change covers up an earlier one.
 *
 * A damaged record may have lost its nonce. The second copy then serves, so that removing the
 * record mends the store. A false copy gains nothing, since it too leaves the sum wrong.
 */
static bool forget_version(struct store_txn *txn, enum store_table table, struct slice key,
                           bool *was_there, struct error *error)
{
    const struct store_place copy = place_of(SLICE("n"), table, key);
    SCOPED(buffer_release) struct buffer room = BUFFER_UP_TO(STORE_SIZE_MAX);
    struct slice stored = {0};
    struct slice plain;
    if (!database_get(txn->file, table, key, &stored, error))
        return false;
    *was_there = stored.data != NULL;
    if (*was_there && !store_open_record(txn, table, key, stored, &room, &plain, error) &&
        (room.failed || !database_get(txn->file, STORE_META, place_text(&copy), &stored, error)))
        return false;
    if (stored.data)
        sum_subtract(HEAD_SUM(txn->head, table), store_hash_version(txn, table, key, stored));
    return true;
}

static void note_change(struct store_txn *txn, enum store_table table, struct slice key)
{
    txn->has_written = true;
    txn->has_changed_policy |= is_policy(table);
    if (!is_followed(table))
        return;
    const struct store_place place = place_of(SLICE(""), table, key);
    buffer_append(&txn->journal, place_text(&place));
    buffer_append_byte(&txn->journal, '\0');
}

bool store_put(struct store_txn *txn, enum store_table table, struct slice key, struct slice value,
               struct error *error)
{
    if (!key.length || key.length > STORE_KEY_MAX || memchr(key.data, '\0', key.length))
        return error_set(error, "a record's name must have 1 to %d bytes", STORE_KEY_MAX);
    const struct store_place place = place_of(SLICE(""), table, key);
    const struct store_place copy = place_of(SLICE("n"), table, key);
    SCOPED(buffer_release) struct buffer encrypted = BUFFER_UP_TO(STORE_SIZE_MAX);
    bool was_there = false;
    if (!encrypt(txn->key, place_text(&place), value, &encrypted))
        return error_no_memory(error);
    if (!forget_version(txn, table, key, &was_there, error))
        return false;
    struct slice nonce = slice_take(buffer_view(&encrypted), ENCRYPT_NONCE_SIZE);
    sum_add(HEAD_SUM(txn->head, table), store_hash_version(txn, table, key, nonce));
    note_change(txn, table, key);
    return database_put(txn->file, table, key, buffer_view(&encrypted), error) &&
           database_put(txn->file, STORE_META, place_text(&copy), nonce, error);
}

bool store_delete(struct store_txn *txn, enum store_table table, struct slice key,
                  struct error *error)
{
    const struct store_place copy = place_of(SLICE("n"), table, key);
    bool was_there = false;
    if (!forget_version(txn, table, key, &was_there, error))
        return false;
    if (!was_there)
        return true;
    note_change(txn, table, key);
    return database_delete(txn->file, table, key, error) &&
           database_delete(txn->file, STORE_META, place_text(&copy), error);
}

struct store_walk {
    const struct store_txn *txn;
    enum store_table table;
    store_visitor *visit;
    void *context;
    struct buffer room;
    struct store_sum sum;
};

static bool add_version(void *context, struct slice key, struct slice encrypted,
                        struct error *error)
{
    (void)error;
    struct store_walk *walk = context;
    sum_add(&walk->sum, store_hash_version(walk->txn, walk->table, key, encrypted));
    return true;
}

static bool visit_record(void *context, struct slice key, struct slice encrypted,
                         struct error *error)
{
    struct store_walk *walk = context;
    struct slice value = {0};
    return add_version(walk, key, encrypted, error) &&
           store_open_record(walk->txn, walk->table, key, encrypted, &walk->room, &value, error) &&
           walk->visit(walk->context, key, value, error);
}

bool store_check_sum(const struct store_txn *txn, enum store_table table,
                     const struct store_sum *sum, struct error *error)
{
    return memcmp(sum, HEAD_SUM(txn->head, table), sizeof *sum) == 0 ||
           store_fail_damaged(error, "a record was removed or put back in the table of",
                              store_table_name(table));
}

bool store_check_table(struct store_txn *txn, enum store_table table, struct error *error)
{
    struct store_walk walk = {.txn = txn, .table = table};
    return database_each(txn->file, table, SLICE(""), add_version, &walk, error) &&
           store_check_sum(txn, table, &walk.sum, error);
}

bool store_each(struct store_txn *txn, enum store_table table, store_visitor *visit, void *context,
                struct error *error)
{
    struct store_walk walk = {txn, table, visit, context, .room = BUFFER_UP_TO(STORE_SIZE_MAX)};
    bool has_visited = database_each(txn->file, table, SLICE(""), visit_record, &walk, error);
    buffer_release(&walk.room);
    return has_visited && store_check_sum(txn, table, &walk.sum, error);
}

static bool visit_key(void *context, struct slice key, struct slice value, struct error *error)
{
    (void)value;
    const struct store_walk *walk = context;
    return walk->visit(walk->context, key, (struct slice){0}, error);
}

bool store_each_key(struct store_txn *txn, enum store_table table, struct slice prefix,
                    store_visitor *visit, void *context, struct error *error)
{
    struct store_walk walk = {.visit = visit, .context = context};
    return database_each(txn->file, table, prefix, visit_key, &walk, error);
}

static bool note_any(void *is_found, struct slice key, struct slice value, struct error *error)
{
    (void)key, (void)value, (void)error;
    return *(bool *)is_found = true;
}

bool store_note_any_key(struct store_txn *txn, enum store_table table, struct slice prefix,
                        bool *is_found, struct error *error)
{
    return store_each_key(txn, table, prefix, note_any, is_found, error);
}
