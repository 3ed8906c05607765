#include "proxy/state/lease_table.h"

#include "tokenizer/base/text_list.h"

enum {
    KEY_MAX = 256
};

/* Keys are NAME/PART. */
static struct buffer key_of(const char *name, const char *part)
{
    struct buffer key = BUFFER_UP_TO(KEY_MAX);
    buffer_printf(&key, "%s/%s", name, part);
    return key;
}

/* The keys of the leases that are in force, or of those that are not. */
struct lease_listing {
    const struct home *home;
    bool is_in_force;
    const char *part; /* NULL for any */
    struct text_list keys;
};

static void listing_release(struct lease_listing *listing)
{
    text_list_clear(&listing->keys);
}

static bool list_key(void *context, struct slice key, struct slice value, struct error *error)
{
    (void)value;
    struct lease_listing *listing = context;
    struct slice part = key;
    struct slice name = slice_cut(&part, '/');
    char text[KEY_MAX + 1];
    if ((listing->part && !slice_equal(part, slice_of(listing->part))) ||
        !slice_to_string(key, text, sizeof text))
        return true;
    bool is_locked = false;
    return store_test_lock(home_store(listing->home), name, &is_locked, error) &&
           (is_locked != listing->is_in_force || text_list_append(&listing->keys, text) ||
            error_no_memory(error));
}

struct store_txn *lease_table_begin(const struct home *home, struct error *error)
{
    SCOPED(listing_release) struct lease_listing ended = {home, .is_in_force = false};
    struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, error);
    bool is_swept = txn && store_each_key(txn, STORE_LEASES, SLICE(""), list_key, &ended, error);
    for (size_t i = 0; is_swept && i < ended.keys.count; i++)
        is_swept = store_delete(txn, STORE_LEASES, slice_of(ended.keys.items[i]), error);
    if (!is_swept)
        store_abort(&txn);
    return txn;
}

bool lease_lock(const struct home *home, const char *name, int *lock, struct error *error)
{
    return store_try_lock(home_store(home), slice_of(name), lock, error) &&
           (*lock >= 0 || error_set(error, "the store's lock for %s is taken", name));
}

bool lease_put(struct store_txn *txn, const char *name, const char *part, struct slice text,
               struct error *error)
{
    SCOPED(buffer_release) struct buffer key = key_of(name, part);
    return (!key.failed || error_no_memory(error)) &&
           store_put(txn, STORE_LEASES, buffer_view(&key), text, error);
}

bool lease_publish(const struct home *home, const char *name, const char *part, struct slice text,
                   int *lock, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = lease_table_begin(home, error);
    return txn && lease_lock(home, name, lock, error) && lease_put(txn, name, part, text, error) &&
           store_commit(&txn, error);
}

static bool append_part(struct store_txn *txn, struct slice key, struct buffer *text,
                        struct error *error)
{
    struct slice value = {0};
    if (!store_get(txn, STORE_LEASES, key, &value, error))
        return false;
    buffer_append(text, value);
    return !text->failed || error_no_memory(error);
}

bool lease_get(struct store_txn *txn, const char *name, const char *part, struct buffer *text,
               struct error *error)
{
    SCOPED(buffer_release) struct buffer key = key_of(name, part);
    text->failed |= key.failed;
    return append_part(txn, buffer_view(&key), text, error);
}

bool lease_each(const struct home *home, struct store_txn *txn, const char *part,
                lease_visitor *visit, void *context, struct error *error)
{
    SCOPED(listing_release) struct lease_listing live = {home, true, .part = part};
    bool is_visited = store_each_key(txn, STORE_LEASES, SLICE(""), list_key, &live, error);
    for (size_t i = 0; is_visited && i < live.keys.count; i++) {
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(STORE_SIZE_MAX);
        is_visited = append_part(txn, slice_of(live.keys.items[i]), &text, error) &&
                     visit(context, buffer_view(&text), error);
    }
    return is_visited;
}
