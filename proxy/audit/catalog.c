#include "proxy/audit/catalog.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proxy/audit/json.h"

enum {
    CAPACITY_MIN = 16,
    VALUE_SIZE = 256
};

void audit_name_format(const struct audit_name *name, char text[static AUDIT_FILE_NAME_SIZE])
{
    (void)snprintf(text, AUDIT_FILE_NAME_SIZE, "%s-%06" PRIu32 ".jsonl", name->chain, name->number);
}

static bool parse_name(struct slice text, struct audit_name *name)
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

bool audit_path(const struct home *home, const struct audit_name *name, char path[static PATH_MAX],
                struct error *error)
{
    char file[AUDIT_FILE_NAME_SIZE] = "";
    if (name)
        audit_name_format(name, file);
    int length = snprintf(path, PATH_MAX, "%s/audit%s%s", home_path(home), name ? "/" : "", file);
    return length < PATH_MAX || error_set(error, "the home's path is too long");
}

static bool add(struct audit_catalog *catalog, const struct audit_entry *entry, struct error *error)
{
    if (catalog->count == catalog->capacity) {
        size_t capacity = catalog->capacity ? catalog->capacity * 2 : CAPACITY_MIN;
        struct audit_entry *entries = reallocarray(catalog->entries, capacity, sizeof *entries);
        if (!entries)
            return error_set(error, "out of memory");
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

static void sort(struct audit_catalog *catalog)
{
    if (catalog->count)
        qsort(catalog->entries, catalog->count, sizeof *catalog->entries, compare);
}

static bool add_stored(void *catalog, struct slice key, struct slice value, struct error *error)
{
    SCOPED(audit_json_free) cJSON *json = cJSON_ParseWithLength(value.data, value.length);
    struct audit_entry entry = {
        .size = audit_json_number(json, "size"),
        .head.seq = audit_json_number(json, "seq"),
        .closed = audit_json_is_true(json, "closed"),
    };
    struct slice hash = audit_json_text(json, "hash");
    if (!parse_name(key, &entry.name) || hash.length != AUDIT_HASH_DIGITS)
        return error_set(error, "the store's list of audit files is damaged");
    memcpy(entry.head.hash, hash.data, AUDIT_HASH_DIGITS);
    return add(catalog, &entry, error);
}

bool audit_catalog_from_store(struct audit_catalog *catalog, const struct home *home,
                              struct error *error)
{
    catalog->count = 0;
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    if (!txn || !store_each(txn, STORE_AUDIT_FILES, add_stored, catalog, error))
        return false;
    sort(catalog);
    return true;
}

static void close_folder(DIR **folder)
{
    if (*folder)
        (void)closedir(*folder);
}

bool audit_catalog_from_folder(struct audit_catalog *catalog, const struct home *home,
                               struct error *error)
{
    catalog->count = 0;
    char path[PATH_MAX];
    if (!audit_path(home, NULL, path, error))
        return false;
    SCOPED(close_folder) DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT || error_set_errno(error, "cannot read %s", path);
    for (;;) {
        errno = 0;
        const struct dirent *item = readdir(folder);
        if (!item)
            break;
        struct audit_entry entry = {0};
        struct stat status;
        if (!parse_name(slice_of(item->d_name), &entry.name) ||
            fstatat(dirfd(folder), item->d_name, &status, 0) != 0 || !S_ISREG(status.st_mode))
            continue;
        entry.size = (uint64_t)status.st_size;
        if (!add(catalog, &entry, error))
            return false;
    }
    if (errno)
        return error_set_errno(error, "cannot read %s", path);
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
    if (!catalog->count)
        return NULL;
    return bsearch(&wanted, catalog->entries, catalog->count, sizeof wanted, compare);
}

bool audit_catalog_save(const struct home *home, const struct audit_entry *entry,
                        struct error *error)
{
    char key[AUDIT_FILE_NAME_SIZE];
    char value[VALUE_SIZE];
    audit_name_format(&entry->name, key);
    (void)snprintf(value, sizeof value,
                   "{\"size\":%" PRIu64 ",\"seq\":%" PRIu64 ",\"hash\":\"%s\",\"closed\":%s}",
                   entry->size, entry->head.seq, entry->head.hash,
                   entry->closed ? "true" : "false");
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, error);
    return txn && store_put(txn, STORE_AUDIT_FILES, slice_of(key), slice_of(value), error) &&
           store_commit(&txn, error);
}
