/*
 * Which audit files exist, as the folder shows them and as the store remembers them. The store's
 * list is what makes a removed file or a cut end noticeable, since the files that remain would
 * still chain. A catalog owns its entries; start one from zeros, and release it.
 */
#pragma once

#include <limits.h>

#include "proxy/audit/line.h"
#include "proxy/store/home.h"

enum {
    AUDIT_FILE_NAME_SIZE = 32
};

enum audit_form {
    AUDIT_FORM_PLAIN, /* which is the one that counts, if there are several */
    AUDIT_FORM_ZSTD,
    AUDIT_FORM_GZIP,
    AUDIT_FORM_COUNT,
};

/* The earliest and latest start of anything that a file records. Zeros if they are not known. */
struct audit_span {
    int64_t earliest_ms, latest_ms;
};

struct audit_entry {
    struct audit_name name;
    uint64_t size;
    /* From the store alone: the line that ends at `size` and is known to be on the disk. */
    struct audit_head head;
    bool closed;            /* by a writer that stopped in good order */
    struct audit_span span; /* of a finished file; see source.h */
    enum audit_form form;   /* from the folder alone, where `size` is of that form */
};

/* In order of chain, then number. */
struct audit_catalog {
    struct audit_entry *entries;
    size_t count, capacity;
};

/* How far long work on the log has come. */
struct audit_progress {
    /* Called often, with amounts of bytes. It may be NULL. */
    void (*report)(void *context, uint64_t done, uint64_t total);
    void *context;
};

void audit_progress_report(struct audit_progress progress, uint64_t done, uint64_t total);

void audit_name_format(const struct audit_name *name, char text[static AUDIT_FILE_NAME_SIZE]);
MUST_CHECK bool audit_name_parse(struct slice text, struct audit_name *name);
bool audit_same_chain(const struct audit_name *a, const struct audit_name *b);
MUST_CHECK bool audit_path(const char *folder, const struct audit_name *name, enum audit_form form,
                           char path[static PATH_MAX], struct error *error);

/* Both replace what `catalog` held. A folder that does not exist is empty. */
MUST_CHECK bool audit_catalog_from_store(struct audit_catalog *catalog, const struct home *home,
                                         struct error *error);
MUST_CHECK bool audit_catalog_from_folder(struct audit_catalog *catalog, const char *folder,
                                          struct error *error);
/* At the end, whatever the order. */
MUST_CHECK bool audit_catalog_add(struct audit_catalog *catalog, const struct audit_entry *entry,
                                  struct error *error);
void audit_catalog_release(struct audit_catalog *catalog);

/* NULL if there is none. */
const struct audit_entry *audit_catalog_find(const struct audit_catalog *catalog,
                                             const struct audit_name *name);
/* From the store's catalog. All of time for a file that has none yet. */
struct audit_span audit_catalog_span(const struct audit_catalog *known,
                                     const struct audit_name *name);
/* In a sorted catalog, the index of the first entry of this file's chain; or else the count. */
size_t audit_catalog_chain_start(const struct audit_catalog *catalog,
                                 const struct audit_name *name);
/* The index just past the last entry of the chain that the one at `index` belongs to. */
size_t audit_catalog_chain_end(const struct audit_catalog *catalog, size_t index);
/* Whether a later file of its chain has been begun, so that this one will never grow again. */
bool audit_catalog_is_finished(const struct audit_catalog *catalog, const struct audit_name *name);
uint64_t audit_catalog_bytes(const struct audit_catalog *catalog);

/* These commit to the store, and so wait for the disk. */

MUST_CHECK bool audit_catalog_save(const struct home *home, const struct audit_entry *entry,
                                   struct error *error);
/* Does nothing for a file that the store no longer knows. */
MUST_CHECK bool audit_catalog_save_span(const struct home *home, const struct audit_name *name,
                                        struct audit_span span, struct error *error);
MUST_CHECK bool audit_catalog_forget(const struct home *home, const struct audit_catalog *files,
                                     struct error *error);

/*
 * For a store that is being made from a backup: enters the files that were begun since, and drops
 * those that have been pruned. Their signatures still have to vouch for both.
 */
MUST_CHECK bool audit_catalog_catch_up(struct store_txn *txn, const char *folder,
                                       struct error *error);
