#include "proxy/store/index.h"

#include "proxy/store/internal.h"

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

struct index_walk {
    size_t prefix_length;
    store_visitor *visit;
    void *context;
};

static bool visit_entry(void *context, struct slice entry, struct slice value, struct error *error)
{
    (void)value;
    const struct index_walk *walk = context;
    return walk->visit(walk->context, slice_drop(entry, walk->prefix_length), (struct slice){0},
                       error);
}

bool store_index_each(struct store_txn *txn, const char term[static FINGERPRINT_SIZE],
                      enum store_table table, store_visitor *visit, void *context,
                      struct error *error)
{
    const struct store_place start = index_place(term, table, SLICE(""));
    struct index_walk walk = {start.length, visit, context};
    return database_each(txn->file, STORE_META, place_text(&start), visit_entry, &walk, error);
}
