#include "proxy/audit/files/catalog.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proxy/audit/json.h"
#include "proxy/base/file.h"

enum {
    CAPACITY_MIN = 16,
    VALUE_SIZE = 320
};

static const char *const SUFFIXES[AUDIT_FORM_COUNT] = {
    [AUDIT_FORM_PLAIN] = "",
    [AUDIT_FORM_ZSTD] = ".zst",
    [AUDIT_FORM_GZIP] = ".gz",
};

void audit_progress_report(struct audit_progress progress, uint64_t done, uint64_t total)
{
    if (progress.report)
        progress.report(progress.context, done < total ? done : total, total);
}

void audit_name_format(const struct audit_name *name, char text[static AUDIT_FILE_NAME_SIZE])
{
    (void)snprintf(text, AUDIT_FILE_NAME_SIZE, "%s-%06" PRIu32 ".jsonl", name->chain, name->number);
}

bool audit_name_parse(struct slice text, struct audit_name *name)
{
    struct slice rest = text;
    uint64_t number = 0;
    if (!slice_to_string(slice_cut(&rest, '-'), name->chain, sizeof name->chain) ||
        strspn(name->chain, "0123456789abcdef") != AUDIT_CHAIN_DIGITS ||
        !slice_to_number(slice_cut(&rest, '.'), INT32_MAX, &number))
        return false;
    name->number = (uint32_t)number;
    char canonical[AUDIT_FILE_NAME_SIZE];
    audit_name_format(name, canonical);
    return slice_equal(text, slice_of(canonical));
}

bool audit_same_chain(const struct audit_name *a, const struct audit_name *b)
{
    return strcmp(a->chain, b->chain) == 0;
}

bool audit_path(const char *folder, const struct audit_name *name, enum audit_form form,
                char path[static PATH_MAX], struct error *error)
{
    char file[AUDIT_FILE_NAME_SIZE];
    audit_name_format(name, file);
    int length = snprintf(path, PATH_MAX, "%s/%s%s", folder, file, SUFFIXES[form]);
    return length < PATH_MAX || error_set(error, "the audit log's path is too long");
}

bool audit_catalog_add(struct audit_catalog *catalog, const struct audit_entry *entry,
                       struct error *error)
{
    if (catalog->count == catalog->capacity) {
        size_t capacity = catalog->capacity ? catalog->capacity * 2 : CAPACITY_MIN;
        struct audit_entry *entries = reallocarray(catalog->entries, capacity, sizeof *entries);
        if (!entries)
            return error_no_memory(error);
        catalog->entries = entries;
        catalog->capacity = capacity;
    }
    catalog->entries[catalog->count++] = *entry;
    return true;
}

static int compare(const void *left, const void *right)
{
    const struct audit_name *a = &((const struct audit_entry *)left)->name;
    const struct audit_name *b = &((const struct audit_entry *)right)->name;
    int order = strcmp(a->chain, b->chain);
    return order ? order : (a->number > b->number) - (a->number < b->number);
}

/* Of the entries for one file, one stays. */
static void sort(struct audit_catalog *catalog)
{
    struct audit_entry *entries = catalog->entries;
    if (!catalog->count)
        return;
    qsort(entries, catalog->count, sizeof *entries, compare);
    size_t kept = 1;
    for (size_t i = 1; i < catalog->count; i++) {
        if (compare(&entries[kept - 1], &entries[i]) != 0)
            entries[kept++] = entries[i];
    }
    catalog->count = kept;
}

static bool decode(struct slice key, struct slice value, struct audit_entry *entry,
                   struct error *error)
{
    SCOPED(json_free) cJSON *json = cJSON_ParseWithLength(value.data, value.length);
    *entry = (struct audit_entry){
        .size = audit_json_number(json, "size"),
        .head.seq = audit_json_number(json, "seq"),
        .closed = audit_json_is_true(json, "closed"),
        .span.earliest_ms = (int64_t)audit_json_number(json, "earliest"),
        .span.latest_ms = (int64_t)audit_json_number(json, "latest"),
    };
    struct slice hash = audit_json_text(json, "hash");
    if (!audit_name_parse(key, &entry->name) || hash.length != AUDIT_HASH_DIGITS)
        return error_set(error, "the store's list of audit files is damaged");
    memcpy(entry->head.hash, hash.data, AUDIT_HASH_DIGITS);
    return true;
}

static bool add_stored(void *catalog, struct slice key, struct slice value, struct error *error)
{
    struct audit_entry entry;
    return decode(key, value, &entry, error) && audit_catalog_add(catalog, &entry, error);
}

static bool list_stored(struct audit_catalog *catalog, struct store_txn *txn, struct error *error)
{
    catalog->count = 0;
    if (!store_each(txn, STORE_AUDIT_FILES, add_stored, catalog, error))
        return false;
    sort(catalog);
    return true;
}

bool audit_catalog_from_store(struct audit_catalog *catalog, const struct home *home,
                              struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    return txn && list_stored(catalog, txn, error);
}

/* Every form is tried, since the file may have been compressed after its name was read. */
static bool examine(const char *folder, struct slice item, struct audit_entry *entry)
{
    for (enum audit_form form = AUDIT_FORM_ZSTD; form < AUDIT_FORM_COUNT; form++) {
        if (slice_ends_with(item, slice_of(SUFFIXES[form]))) {
            item.length -= strlen(SUFFIXES[form]);
            break;
        }
    }
    if (!audit_name_parse(item, &entry->name))
        return false;
    for (; entry->form < AUDIT_FORM_COUNT; entry->form++) {
        char path[PATH_MAX];
        struct stat status;
        if (audit_path(folder, &entry->name, entry->form, path, ERROR_IGNORED) &&
            stat(path, &status) == 0) {
            entry->size = (uint64_t)status.st_size;
            return S_ISREG(status.st_mode);
        }
    }
    return false;
}

bool audit_catalog_from_folder(struct audit_catalog *catalog, const char *folder,
                               struct error *error)
{
    catalog->count = 0;
    SCOPED(folder_close) DIR *listing = opendir(folder);
    if (!listing)
        return errno == ENOENT || error_set_errno(error, "cannot read %s", folder);
    errno = 0;
    for (const struct dirent *item = readdir(listing); item; item = readdir(listing)) {
        struct audit_entry entry = {0};
        if (examine(folder, slice_of(item->d_name), &entry) &&
            !audit_catalog_add(catalog, &entry, error))
            return false;
        errno = 0;
    }
    if (errno)
        return error_set_errno(error, "cannot read %s", folder);
    sort(catalog);
    return true;
}

void audit_catalog_release(struct audit_catalog *catalog)
{
    free(catalog->entries);
    *catalog = (struct audit_catalog){0};
}

const struct audit_entry *audit_catalog_find(const struct audit_catalog *catalog,
                                             const struct audit_name *name)
{
    const struct audit_entry wanted = {.name = *name};
    return catalog->count
               ? bsearch(&wanted, catalog->entries, catalog->count, sizeof wanted, compare)
               : NULL;
}

struct audit_span audit_catalog_span(const struct audit_catalog *known,
                                     const struct audit_name *name)
{
    const struct audit_entry *entry = audit_catalog_find(known, name);
    return entry && entry->span.latest_ms ? entry->span : (struct audit_span){0, INT64_MAX};
}

size_t audit_catalog_chain_start(const struct audit_catalog *catalog, const struct audit_name *name)
{
    size_t low = 0;
    for (size_t high = catalog->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(catalog->entries[middle].name.chain, name->chain) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    bool is_found = low < catalog->count && audit_same_chain(&catalog->entries[low].name, name);
    return is_found ? low : catalog->count;
}

size_t audit_catalog_chain_end(const struct audit_catalog *catalog, size_t index)
{
    size_t end = index;
    while (end < catalog->count &&
           audit_same_chain(&catalog->entries[end].name, &catalog->entries[index].name))
        end++;
    return end;
}

bool audit_catalog_is_finished(const struct audit_catalog *catalog, const struct audit_name *name)
{
    size_t start = audit_catalog_chain_start(catalog, name);
    size_t end = audit_catalog_chain_end(catalog, start);
    while (end > start && !catalog->entries[end - 1].size)
        end--;
    return end > start && catalog->entries[end - 1].name.number > name->number;
}

uint64_t audit_catalog_bytes(const struct audit_catalog *catalog)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < catalog->count; i++)
        bytes += catalog->entries[i].size;
    return bytes;
}

static bool put(struct store_txn *txn, const struct audit_entry *entry, struct error *error)
{
    char key[AUDIT_FILE_NAME_SIZE];
    audit_name_format(&entry->name, key);
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(VALUE_SIZE);
    struct json_writer json = {.out = &value};
    json_open(&json, NULL, '{');
    json_number(&json, "size", entry->size);
    json_number(&json, "seq", entry->head.seq);
    json_string(&json, "hash", entry->head.hash);
    json_bool(&json, "closed", entry->closed);
    json_number(&json, "earliest", (uint64_t)entry->span.earliest_ms);
    json_number(&json, "latest", (uint64_t)entry->span.latest_ms);
    json_close(&json, '}');
    if (value.failed)
        return error_no_memory(error);
    return store_put(txn, STORE_AUDIT_FILES, slice_of(key), buffer_view(&value), error);
}

static bool drop(struct store_txn *txn, const struct audit_name *name, struct error *error)
{
    char key[AUDIT_FILE_NAME_SIZE];
    audit_name_format(name, key);
    return store_delete(txn, STORE_AUDIT_FILES, slice_of(key), error);
}

bool audit_catalog_save(const struct home *home, const struct audit_entry *entry,
                        struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, error);
    return txn && put(txn, entry, error) && store_commit(&txn, error);
}

bool audit_catalog_save_span(const struct home *home, const struct audit_name *name,
                             struct audit_span span, struct error *error)
{
    char key[AUDIT_FILE_NAME_SIZE];
    audit_name_format(name, key);
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, error);
    struct slice value = {0};
    if (!txn || !store_get(txn, STORE_AUDIT_FILES, slice_of(key), &value, error))
        return false;
    if (!value.data)
        return true;
    struct audit_entry entry;
    if (!decode(slice_of(key), value, &entry, error))
        return false;
    entry.span = span;
    return put(txn, &entry, error) && store_commit(&txn, error);
}

bool audit_catalog_forget(const struct home *home, const struct audit_catalog *files,
                          struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, error);
    for (size_t i = 0; txn && i < files->count; i++) {
        if (!drop(txn, &files->entries[i].name, error))
            return false;
    }
    return txn && store_commit(&txn, error);
}

bool audit_catalog_catch_up(struct store_txn *txn, const char *folder, struct error *error)
{
    SCOPED(audit_catalog_release) struct audit_catalog known = {0};
    SCOPED(audit_catalog_release) struct audit_catalog present = {0};
    if (!list_stored(&known, txn, error) || !audit_catalog_from_folder(&present, folder, error))
        return false;
    for (size_t i = 0; i < known.count; i++) {
        const struct audit_name *name = &known.entries[i].name;
        size_t first = audit_catalog_chain_start(&present, name);
        if (first < present.count && name->number < present.entries[first].name.number &&
            !drop(txn, name, error))
            return false;
    }
    for (size_t i = 0; i < present.count; i++) {
        const struct audit_entry entry = {.name = present.entries[i].name,
                                          .head = audit_head_origin()};
        if (!audit_catalog_find(&known, &entry.name) && !put(txn, &entry, error))
            return false;
    }
    return true;
}
