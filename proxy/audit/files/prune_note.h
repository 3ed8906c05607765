/*
 * A signed statement of where each chain starts, which takes no room on the disk: a pruning renames
 * the first file that it removes from a chain to "pruned.FIRST_FILE_KEPT.SIGNATURE". So a file is
 * never gone without a signature that explains it, not even for a moment.
 *
 * The signature covers the starts of all chains, since the file that goes may hold the record of
 * another chain's earlier pruning. The name has no room for those, so a reader works them out as
 * the signer did. The caller holds the folder's lock.
 */
#pragma once

#include "proxy/audit/files/catalog.h"
#include "proxy/audit/files/signer.h"

struct audit_notes {
    const char *folder;
    const struct audit_signer *signer;
    struct audit_catalog starts; /* the first file of each chain; the caller releases it */
    bool are_valid;              /* there are notes, and one of them signs `starts` */
};

/* Whether a file's name is that of a note. It does not check the signature. */
MUST_CHECK bool audit_note_parse(struct slice file, struct audit_name *first_kept,
                                 struct slice *signature);

/*
 * Moves `index` over the empty files of its chain, which a writer that failed has left. It stops at
 * one that is known to have held records: a pruning must not explain what somebody has emptied.
 */
size_t audit_skip_empty(const struct audit_catalog *known, const struct audit_catalog *present,
                        size_t index);

/* Fills in the last two members. Without valid notes, chains start where `known` says. */
MUST_CHECK bool audit_notes_read(struct audit_notes *notes, const struct audit_catalog *known,
                                 const struct audit_catalog *present, struct error *error);
/* The number of the chain's first file, or 0 unless the notes are valid. */
uint32_t audit_notes_start(const struct audit_notes *notes, const struct audit_name *name);

/* Makes the file at `path` the note that its chain now starts with `first_kept`. */
MUST_CHECK bool audit_notes_add(struct audit_notes *notes, const char *path,
                                const struct audit_name *first_kept, struct error *error);
/* Frees what the notes still hold from their time as files of the log. */
MUST_CHECK bool audit_notes_empty(const struct audit_notes *notes, struct error *error);
MUST_CHECK bool audit_notes_remove(const struct audit_notes *notes, struct error *error);
