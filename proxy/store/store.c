/*
 * Format 4. A record's ciphertext is bound to its table and its key, so it cannot be changed or
 * moved. That leaves removing one, such as a deny, or putting back an earlier version of it.
 * Against those, each table has a sum: that of a keyed hash of each record's key and nonce. A
 * commit updates the sums by what it changed, and a walk of a table computes its sum afresh. The
 * sums are encrypted and the hashes are never stored, so nobody without the key can make a set of
 * records add up (Clarke and others, "Incremental Multiset Hash Functions", 2003).
 *
 * The index is covered in the same way, by a sum for each of its 256 sections, so that a look-up
 * can be checked without reading all of it.
 *
 * The table STORE_META has:
 *   format              the format's number, as decimal text
 *   head                `struct store_head`, encrypted. It also proves the master key
 *   j GENERATION        the journal: the records that this commit changed, encrypted
 *   n TABLE KEY         a second copy of the record's nonce: see forget_version
 *   i TERM TABLE KEY    the index, with no value
 */
#include "proxy/store/store.h"

#include <endian.h>
#include <inttypes.h>
#include <search.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT_KEY SLICE("format")
#define HEAD_KEY SLICE("head")

enum {
    KEY_LENGTH_MAX = 256,
    /* A follower that is further behind, or meets a larger commit, reads everything again. */
    JOURNAL_COMMITS = 1024,
    JOURNAL_ENTRY_MAX = 64 * 1024,
    INDEX_SECTIONS = 256, /* by a term's first byte */
};

struct store_sum {
    unsigned char bytes[MASTER_HASH_SIZE];
};

struct store_head {
    uint64_t generation; /* stored in big-endian order */
    struct store_sum sums[STORE_META];
    unsigned char index_sums[INDEX_SECTIONS][crypto_shorthash_BYTES];
};

struct store_txn {
    struct database_txn *file;
    struct master_key *key;
    struct store_head head;
    bool has_written, has_changed_policy;
    /* For each change of policy, a place and a NUL. It has failed if it cannot tell them all. */
    struct buffer journal;
    struct buffer value; /* the last from store_get */
    bool is_section_checked[INDEX_SECTIONS];
};

/* A record's table and key, or a key of STORE_META. */
struct store_place {
    char bytes[2 + FINGERPRINT_SIZE + KEY_LENGTH_MAX];
    size_t length;
};

static struct slice place_text(const struct store_place *place)
{
    return (struct slice){place->bytes, place->length};
}

/* The table is written as a digit. A key that is too long is cut, and then finds no record. */
static struct store_place place_of(struct slice prefix, enum store_table table, struct slice key)
{
    struct store_place place = {.length = prefix.length + 1};
    memcpy(place.bytes, prefix.data, prefix.length);
    place.bytes[prefix.length] = (char)('0' + table);
    key = slice_take(key, sizeof place.bytes - place.length);
    if (key.length)
        memcpy(place.bytes + place.length, key.data, key.length);
    place.length += key.length;
    return place;
}

static struct store_place journal_place(uint64_t generation)
{
    struct store_place place = {"j", 1 + sizeof generation};
    generation = htobe64(generation);
    memcpy(place.bytes + 1, &generation, sizeof generation);
    return place;
}

static bool is_policy(enum store_table table)
{
    return table < STORE_AUDIT_FILES;
}

uint64_t store_stamp(struct store *store)
{
    return database_stamp(store->database);
}

bool store_try_lock(struct store *store, struct slice name, int *lock, struct error *error)
{
    return database_try_lock(store->database, name, lock, error);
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

static bool get_meta(const struct store_txn *txn, const struct master_key *key, struct slice name,
                     struct buffer *plain)
{
    struct slice encrypted = {0};
    return database_get(txn->file, STORE_META, name, &encrypted, ERROR_IGNORED) &&
           decrypt(key, name, encrypted, plain);
}

bool store_has_key(const struct store_txn *txn, const struct master_key *key)
{
    SCOPED(buffer_release) struct buffer head = BUFFER_UP_TO(sizeof txn->head);
    return get_meta(txn, key, HEAD_KEY, &head);
}

/* A key_test, which keeps what it has decrypted. */
static bool opens_head(void *context, const struct master_key *key)
{
    struct store_txn *txn = context;
    SCOPED(buffer_release) struct buffer head = BUFFER_UP_TO(sizeof txn->head);
    if (!get_meta(txn, key, HEAD_KEY, &head) || buffer_length(&head) != sizeof txn->head)
        return false;
    memcpy(&txn->head, buffer_bytes(&head), sizeof txn->head);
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

uint64_t store_generation(const struct store_txn *txn)
{
    return txn->head.generation;
}

const struct master_key *store_key(const struct store_txn *txn)
{
    return txn->key;
}

/* Records */

/* The nonce tells a record's versions apart, and the cipher vouches for the rest. */
static struct store_sum hash_version(const struct store_txn *txn, enum store_table table,
                                     struct slice key, struct slice encrypted)
{
    const struct store_place place = place_of(SLICE(""), table, key);
    struct store_sum hash;
    master_key_hash(txn->key, place_text(&place), slice_take(encrypted, ENCRYPT_NONCE_SIZE),
                    hash.bytes);
    return hash;
}

/* An XOR would not do: taking out a hash that is not in the sum would put it in. */
static void sum_add(struct store_sum *sum, struct store_sum hash)
{
    sodium_add(sum->bytes, hash.bytes, sizeof sum->bytes);
}

static void sum_subtract(struct store_sum *sum, struct store_sum hash)
{
    sodium_sub(sum->bytes, hash.bytes, sizeof sum->bytes);
}

/* The result is never NULL, even for an empty record. */
static bool open_record(const struct store_txn *txn, enum store_table table, struct slice key,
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
           (!encrypted.data || open_record(txn, table, key, encrypted, &txn->value, value, error));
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
    if (*was_there && !open_record(txn, table, key, stored, &room, &plain, error) &&
        (room.failed || !database_get(txn->file, STORE_META, place_text(&copy), &stored, error)))
        return false;
    if (stored.data)
        sum_subtract(&txn->head.sums[table], hash_version(txn, table, key, stored));
    return true;
}

static void note_change(struct store_txn *txn, enum store_table table, struct slice key)
{
    txn->has_written = true;
    if (!is_policy(table))
        return;
    txn->has_changed_policy = true;
    const struct store_place place = place_of(SLICE(""), table, key);
    buffer_append(&txn->journal, place_text(&place));
    buffer_append_byte(&txn->journal, '\0');
}

bool store_put(struct store_txn *txn, enum store_table table, struct slice key, struct slice value,
               struct error *error)
{
    if (!key.length || key.length > KEY_LENGTH_MAX || memchr(key.data, '\0', key.length))
        return error_set(error, "a record's name must have 1 to %d bytes", KEY_LENGTH_MAX);
    const struct store_place place = place_of(SLICE(""), table, key);
    const struct store_place copy = place_of(SLICE("n"), table, key);
    SCOPED(buffer_release) struct buffer encrypted = BUFFER_UP_TO(STORE_SIZE_MAX);
    bool was_there = false;
    if (!encrypt(txn->key, place_text(&place), value, &encrypted))
        return error_no_memory(error);
    if (!forget_version(txn, table, key, &was_there, error))
        return false;
    struct slice nonce = slice_take(buffer_view(&encrypted), ENCRYPT_NONCE_SIZE);
    sum_add(&txn->head.sums[table], hash_version(txn, table, key, nonce));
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
    size_t skipped; /* of each key */
    store_visitor *visit;
    void *context;
    struct buffer room;
    struct store_sum sum;
};

static bool visit_record(void *context, struct slice key, struct slice encrypted,
                         struct error *error)
{
    struct store_walk *walk = context;
    struct slice value = {0};
    sum_add(&walk->sum, hash_version(walk->txn, walk->table, key, encrypted));
    return open_record(walk->txn, walk->table, key, encrypted, &walk->room, &value, error) &&
           walk->visit(walk->context, key, value, error);
}

static bool check_sum(const struct store_txn *txn, enum store_table table,
                      const struct store_sum *sum, struct error *error)
{
    return memcmp(sum, &txn->head.sums[table], sizeof *sum) == 0 ||
           store_fail_damaged(error, "a record was removed or put back in the table of",
                              store_table_name(table));
}

static bool add_version(void *context, struct slice key, struct slice encrypted,
                        struct error *error)
{
    (void)error;
    struct store_walk *walk = context;
    sum_add(&walk->sum, hash_version(walk->txn, walk->table, key, encrypted));
    return true;
}

bool store_check_table(struct store_txn *txn, enum store_table table, struct error *error)
{
    struct store_walk walk = {.txn = txn, .table = table};
    return database_each(txn->file, table, SLICE(""), add_version, &walk, error) &&
           check_sum(txn, table, &walk.sum, error);
}

bool store_each(struct store_txn *txn, enum store_table table, store_visitor *visit, void *context,
                struct error *error)
{
    struct store_walk walk = {txn, table, 0, visit, context, .room = BUFFER_UP_TO(STORE_SIZE_MAX)};
    bool has_visited = database_each(txn->file, table, SLICE(""), visit_record, &walk, error);
    buffer_release(&walk.room);
    return has_visited && check_sum(txn, table, &walk.sum, error);
}

static bool visit_key(void *context, struct slice key, struct slice value, struct error *error)
{
    (void)value;
    const struct store_walk *walk = context;
    return walk->visit(walk->context, slice_drop(key, walk->skipped), (struct slice){0}, error);
}

bool store_each_key(struct store_txn *txn, enum store_table table, struct slice prefix,
                    store_visitor *visit, void *context, struct error *error)
{
    struct store_walk walk = {.visit = visit, .context = context};
    return database_each(txn->file, table, prefix, visit_key, &walk, error);
}

/* The index */

static struct fingerprint_key derive_key(const struct store_txn *txn, struct slice use)
{
    unsigned char hash[MASTER_HASH_SIZE];
    struct fingerprint_key key;
    master_key_hash(txn->key, use, SLICE(""), hash);
    memcpy(key.bytes, hash, sizeof key.bytes);
    return key;
}

struct fingerprint_key store_index_key(const struct store_txn *txn)
{
    return derive_key(txn, SLICE("index"));
}

/* A short hash will do, since nobody ever sees one, and each guess takes a run of coatcheck. */
struct index_sum {
    struct fingerprint_key key;
    unsigned char bytes[crypto_shorthash_BYTES];
};

static bool add_entry(void *context, struct slice entry, struct slice value, struct error *error)
{
    (void)value, (void)error;
    struct index_sum *sum = context;
    unsigned char hash[sizeof sum->bytes];
    crypto_shorthash(hash, (const unsigned char *)entry.data, entry.length, sum->key.bytes);
    sodium_add(sum->bytes, hash, sizeof hash);
    return true;
}

bool store_index_check(struct store_txn *txn, const char *term, struct error *error)
{
    unsigned char section = (unsigned char)term[0];
    if (txn->is_section_checked[section])
        return true;
    const char prefix[] = {'i', term[0]};
    struct index_sum sum = {.key = derive_key(txn, SLICE("index sums"))};
    if (!database_each(txn->file, STORE_META, (struct slice){prefix, sizeof prefix}, add_entry,
                       &sum, error))
        return false;
    txn->is_section_checked[section] =
        memcmp(sum.bytes, txn->head.index_sums[section], sizeof sum.bytes) == 0;
    return txn->is_section_checked[section] ||
           store_fail_damaged(error, "its index", "was altered");
}

bool store_check(struct store_txn *txn, struct error *error)
{
    bool is_sound = true;
    for (enum store_table table = 0; is_sound && table < STORE_META; table++)
        is_sound = store_check_table(txn, table, error);
    for (int section = 0; is_sound && section < INDEX_SECTIONS; section++)
        is_sound = store_index_check(txn, &(char){(char)section}, error);
    return is_sound;
}

static struct store_place index_place(const char term[static FINGERPRINT_SIZE],
                                      enum store_table table, struct slice key)
{
    char prefix[1 + FINGERPRINT_SIZE] = "i";
    memcpy(prefix + 1, term, FINGERPRINT_SIZE);
    return place_of((struct slice){prefix, sizeof prefix}, table, key);
}

bool store_index_set(struct store_txn *txn, const char term[static FINGERPRINT_SIZE],
                     enum store_table table, struct slice key, bool is_filed, struct error *error)
{
    const struct store_place place = index_place(term, table, key);
    const struct slice entry = place_text(&place);
    struct slice found = {0};
    if (!database_get(txn->file, STORE_META, entry, &found, error))
        return false;
    /* A damaged record may have left it. One that was planted could be taken away unnoticed. */
    if (is_filed == (found.data != NULL))
        return !is_filed || store_index_check(txn, term, error);
    struct index_sum own = {.key = derive_key(txn, SLICE("index sums"))};
    add_entry(&own, entry, found, error);
    (is_filed ? sodium_add : sodium_sub)(txn->head.index_sums[(unsigned char)term[0]], own.bytes,
                                         sizeof own.bytes);
    txn->has_written = true;
    return is_filed ? database_put(txn->file, STORE_META, entry, SLICE(""), error)
                    : database_delete(txn->file, STORE_META, entry, error);
}

bool store_index_each(struct store_txn *txn, const char term[static FINGERPRINT_SIZE],
                      enum store_table table, store_visitor *visit, void *context,
                      struct error *error)
{
    const struct store_place start = index_place(term, table, SLICE(""));
    struct store_walk walk = {.skipped = start.length, .visit = visit, .context = context};
    return database_each(txn->file, STORE_META, place_text(&start), visit_key, &walk, error);
}

/*
 * Following. The journal only says where to look. The follower keeps sums of its own, of the very
 * versions that it has shown, and those must come out as the head's. So a record that was put back
 * is noticed even where a later commit has edited it.
 */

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
    const struct store_sum hash = hash_version(pass->txn, pass->table, key, encrypted);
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
        if (!open_record(pass->txn, pass->table, key, encrypted, &pass->txn->value, &value, error))
            return false;
    }
    return pass->observer->change(pass->observer->context, pass->table, key, value, error);
}

static bool show_commit(struct store_pass *pass, uint64_t generation, struct error *error)
{
    const struct store_place place = journal_place(generation);
    SCOPED(buffer_release) struct buffer entry = BUFFER_UP_TO(JOURNAL_ENTRY_MAX);
    bool is_shown = get_meta(pass->txn, pass->txn->key, place_text(&place), &entry);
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
    for (enum store_table table = 0; is_policy(table); table++) {
        if (!check_sum(pass->txn, table, &pass->follower->seen.sums[table], error))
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
    for (pass->table = 0; is_policy(pass->table); pass->table++) {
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
