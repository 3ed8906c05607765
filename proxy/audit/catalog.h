/* Which audit files exist, as the folder shows them and as the store remembers them. */
#pragma once

#include <limits.h>

#include "proxy/audit/line.h"
#include "proxy/store/home.h"

enum {
    AUDIT_FILE_NAME_SIZE = 32
};

/* CHAIN-NUMBER.jsonl. A chain's files are numbered from 1. */
struct audit_name {
    char chain[AUDIT_CHAIN_DIGITS + 1];
    uint32_t number;
};

struct audit_entry {
    struct audit_name name;
    uint64_t size;
    /* From the store alone: the line that ends at `size` and is known to be on the disk. */
    struct audit_head head;
    bool closed; /* by a writer that stopped in good order */
};

/* In order of chain, then number. */
struct audit_catalog {
    struct audit_entry *entries;
    size_t count, capacity;
};

void audit_name_format(const struct audit_name *name, char text[static AUDIT_FILE_NAME_SIZE]);
/* The path of a file, or of their folder if `name` is NULL. */
MUST_CHECK bool audit_path(const struct home *home, const struct audit_name *name,
                           char path[static PATH_MAX], struct error *error);

/* Both replace what `catalog` held. A folder that does not exist is empty. */
MUST_CHECK bool audit_catalog_from_store(struct audit_catalog *catalog, const struct home *home,
                                         struct error *error);
MUST_CHECK bool audit_catalog_from_folder(struct audit_catalog *catalog, const struct home *home,
                                          struct error *error);
void audit_catalog_release(struct audit_catalog *catalog);

/* NULL if there is none. */
const struct audit_entry *audit_catalog_find(const struct audit_catalog *catalog,
                                             const struct audit_name *name);
/* Commits to the store, and so waits for the disk. */
MUST_CHECK bool audit_catalog_save(const struct home *home, const struct audit_entry *entry,
                                   struct error *error);
