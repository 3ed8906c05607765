/*
 * A backup is text: a header with its format, a line for each of the home's files that go with the
 * store, the lines of dump.h, and a last line with the SHA-256 of all before it, both plain and
 * encrypted. The first tells damage, and the second a wrong key or a forgery.
 *
 * Those files are the operator's presets, the uses that secrets have spent, and the marks by which
 * the agent of a `run` is known to have outlived its command.
 */
#pragma once

#include "proxy/store/home.h"

#define BACKUP_MAX ((size_t)2 * STORE_SIZE_MAX)

MUST_CHECK bool backup_make(const struct home *home, struct buffer *text, struct error *error);
bool backup_is_one(struct slice start);
/* Whether a backup, under whatever key, was made from this store. */
MUST_CHECK bool backup_is_related(struct store_txn *txn, struct slice text, bool *is_related,
                                  struct error *error);

struct backup;

/* Of one that is whole, and was made under the key in that file. It borrows the text. */
MUST_CHECK struct backup *backup_open(struct slice text, const char *key_path, struct error *error);
void backup_close(struct backup **backup);
struct slice backup_text(const struct backup *backup);

enum backup_log {
    BACKUP_KEEPS_LOG, /* the audit log's key, its list of files and the leases stay the store's own
                       */
    BACKUP_BRINGS_LOG,
    BACKUP_BRINGS_LOG_KEY, /* but not its list of files, since they were left behind */
};

/* Replaces the store's records. */
MUST_CHECK bool backup_load(const struct backup *backup, struct store_txn *txn, enum backup_log log,
                            struct error *error);

/* Tells `note` of each file in the home at `home` whose content backup_load_files would replace. */
typedef bool backup_file_visitor(void *context, const char *path, struct error *error);
MUST_CHECK bool backup_compare_files(const struct backup *backup, const char *home,
                                     backup_file_visitor *note, void *context, struct error *error);
/* Writes the files. Those that the backup does not name stay. */
MUST_CHECK bool backup_load_files(const struct backup *backup, const struct home *home,
                                  struct error *error);
