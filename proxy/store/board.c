#include "proxy/store/board.h"

#include "proxy/store/file.h"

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

static bool is_pinned(const struct board *board, struct slice key, bool *pinned,
                      struct error *error)
{
    SCOPED(file_close) int pin = -1;
    bool known = store_try_lock(home_store(board->home), slice_cut(&key, '/'), &pin, error);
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

static bool sweep(struct board *board, struct error *error)
{
    SCOPED(buffer_release) struct buffer keys = BUFFER_UP_TO(KEYS_MAX);
    if (!store_each(board->txn, STORE_BOARD, note_key, &keys, error))
        return false;
    for (struct slice rest = buffer_view(&keys); rest.length;) {
        struct slice key = slice_cut(&rest, '\n');
        bool pinned = false;
        if (!is_pinned(board, key, &pinned, error) ||
            (!pinned && !store_delete(board->txn, STORE_BOARD, key, error)))
            return false;
    }
    return true;
}

bool board_open(struct board *board, const struct home *home, enum store_access access,
                struct error *error)
{
    *board = (struct board){home, store_begin(home_store(home), access, error)};
    return board->txn && (access == STORE_READ || sweep(board, error));
}

bool board_commit(struct board *board, struct error *error)
{
    return store_commit(&board->txn, error);
}

void board_close(struct board *board)
{
    store_abort(&board->txn);
}

bool board_pin(const struct home *home, const char *name, int *pin, struct error *error)
{
    return store_try_lock(home_store(home), slice_of(name), pin, error) &&
           (*pin >= 0 || error_set(error, "the store's lock for %s is taken", name));
}

bool board_put(struct board *board, const char *name, const char *part, struct slice text,
               struct error *error)
{
    SCOPED(buffer_release) struct buffer key = key_of(name, part);
    SCOPED(buffer_release) struct buffer sealed = BUFFER_UP_TO(SEALED_TEXT_MAX);
    SCOPED(secret_free) struct secret *value = secret_new(text);
    if (!value || key.failed ||
        !seal_secret(home_master_key(board->home), buffer_view(&key), value, &sealed))
        return error_set(error, "out of memory");
    return store_put(board->txn, STORE_BOARD, buffer_view(&key), buffer_view(&sealed), error);
}

static bool open_part(const struct board *board, struct slice key, struct slice sealed,
                      struct secret **value, struct error *error)
{
    *value = seal_open(home_master_key(board->home), key, sealed);
    return *value || error_set(error, "the notice %.*s is damaged", SLICE_ARGS(key));
}

bool board_get(struct board *board, const char *name, const char *part, struct buffer *text,
               struct error *error)
{
    SCOPED(buffer_release) struct buffer key = key_of(name, part);
    SCOPED(secret_free) struct secret *value = NULL;
    struct slice sealed = {0};
    if (!store_get(board->txn, STORE_BOARD, buffer_view(&key), &sealed, error) ||
        (sealed.data && !open_part(board, buffer_view(&key), sealed, &value, error)))
        return false;
    if (value)
        buffer_append(text, secret_expose(value));
    return !text->failed || error_set(error, "out of memory");
}

struct walk {
    const struct board *board;
    struct slice part;
    board_visitor *visit;
    void *context;
};

static bool visit_part(void *context, struct slice key, struct slice sealed, struct error *error)
{
    const struct walk *walk = context;
    if (!slice_equal(slice_drop(key, slice_find_byte(key, '/') + 1), walk->part))
        return true;
    SCOPED(secret_free) struct secret *value = NULL;
    bool pinned = false;
    if (!is_pinned(walk->board, key, &pinned, error))
        return false;
    return !pinned || (open_part(walk->board, key, sealed, &value, error) &&
                       walk->visit(walk->context, secret_expose(value), error));
}

bool board_each(struct board *board, const char *part, board_visitor *visit, void *context,
                struct error *error)
{
    struct walk walk = {board, slice_of(part), visit, context};
    return store_each(board->txn, STORE_BOARD, visit_part, &walk, error);
}
