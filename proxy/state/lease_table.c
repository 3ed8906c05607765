#include "proxy/state/lease_table.h"

#include "proxy/base/file.h"
#include "tokenizer/secret_private.h"

enum {
    KEY_MAX = 256,
    KEYS_MAX = 1024 * 1024,
    SEALED_TEXT_MAX = 3 * 1024 * 1024,
};

/* Keys are NAME/PART. */
static struct buffer key_of(const char *name, const char *part)
{
    struct buffer key = BUFFER_UP_TO(KEY_MAX);
    buffer_printf(&key, "%s/%s", name, part);
    return key;
}

static bool is_pinned(const struct lease_table *lease_table, struct slice key, bool *pinned,
                      struct error *error)
{
    SCOPED(file_close) int pin = -1;
    bool known = store_try_lock(home_store(lease_table->home), slice_cut(&key, '/'), &pin, error);
    *pinned = pin < 0;
    return known;
}

static bool note_key(void *context, struct slice key, struct slice value, struct error *error)
{
    (void)value;
    struct buffer *keys = context;
    buffer_append(keys, key);
    buffer_append_byte(keys, '\n');
    return !keys->failed || error_set(error, "out of memory");
}

static bool sweep(struct lease_table *lease_table, struct error *error)
{
    SCOPED(buffer_release) struct buffer keys = BUFFER_UP_TO(KEYS_MAX);
    if (!store_each(lease_table->txn, STORE_LEASES, note_key, &keys, error))
        return false;
    for (struct slice rest = buffer_view(&keys); rest.length;) {
        struct slice key = slice_cut(&rest, '\n');
        bool pinned = false;
        if (!is_pinned(lease_table, key, &pinned, error) ||
            (!pinned && !store_delete(lease_table->txn, STORE_LEASES, key, error)))
            return false;
    }
    return true;
}

bool lease_table_open(struct lease_table *lease_table, const struct home *home,
                      enum store_access access, struct error *error)
{
    *lease_table = (struct lease_table){home, store_begin(home_store(home), access, error)};
    return lease_table->txn && (access == STORE_READ || sweep(lease_table, error));
}

bool lease_table_commit(struct lease_table *lease_table, struct error *error)
{
    return store_commit(&lease_table->txn, error);
}

void lease_table_close(struct lease_table *lease_table)
{
    store_abort(&lease_table->txn);
}

bool lease_lock(const struct home *home, const char *name, int *pin, struct error *error)
{
    return store_try_lock(home_store(home), slice_of(name), pin, error) &&
           (*pin >= 0 || error_set(error, "the store's lock for %s is taken", name));
}

bool lease_table_put(struct lease_table *lease_table, const char *name, const char *part,
                     struct slice text, struct error *error)
{
    SCOPED(buffer_release) struct buffer key = key_of(name, part);
    SCOPED(buffer_release) struct buffer sealed = BUFFER_UP_TO(SEALED_TEXT_MAX);
    SCOPED(secret_free) struct secret *value = secret_new(text);
    if (!value || key.failed ||
        !seal_secret(home_master_key(lease_table->home), buffer_view(&key), value, &sealed))
        return error_set(error, "out of memory");
    return store_put(lease_table->txn, STORE_LEASES, buffer_view(&key), buffer_view(&sealed),
                     error);
}

static bool open_part(const struct lease_table *lease_table, struct slice key, struct slice sealed,
                      struct secret **value, struct error *error)
{
    *value = seal_open(home_master_key(lease_table->home), key, sealed);
    return *value || error_set(error, "the notice %.*s is damaged", SLICE_ARGS(key));
}

bool lease_table_get(struct lease_table *lease_table, const char *name, const char *part,
                     struct buffer *text, struct error *error)
{
    SCOPED(buffer_release) struct buffer key = key_of(name, part);
    SCOPED(secret_free) struct secret *value = NULL;
    struct slice sealed = {0};
    if (!store_get(lease_table->txn, STORE_LEASES, buffer_view(&key), &sealed, error) ||
        (sealed.data && !open_part(lease_table, buffer_view(&key), sealed, &value, error)))
        return false;
    if (value)
        buffer_append(text, secret_expose(value));
    return !text->failed || error_set(error, "out of memory");
}

struct walk {
    const struct lease_table *lease_table;
    struct slice part;
    lease_visitor *visit;
    void *context;
};

static bool visit_part(void *context, struct slice key, struct slice sealed, struct error *error)
{
    const struct walk *walk = context;
    if (!slice_equal(slice_drop(key, slice_find_byte(key, '/') + 1), walk->part))
        return true;
    SCOPED(secret_free) struct secret *value = NULL;
    bool pinned = false;
    if (!is_pinned(walk->lease_table, key, &pinned, error))
        return false;
    return !pinned || (open_part(walk->lease_table, key, sealed, &value, error) &&
                       walk->visit(walk->context, secret_expose(value), error));
}

bool lease_table_each(struct lease_table *lease_table, const char *part, lease_visitor *visit,
                      void *context, struct error *error)
{
    struct walk walk = {lease_table, slice_of(part), visit, context};
    return store_each(lease_table->txn, STORE_LEASES, visit_part, &walk, error);
}
