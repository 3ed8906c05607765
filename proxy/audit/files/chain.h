/*
 * Gaining a chain, and files for it. A chain has one writer at a time, who holds a lock on it; an
 * idle one is taken over, so there are only as many chains as there ever were writers at once.
 * All of this can wait for the disk.
 */
#pragma once

#include "proxy/audit/files/signer.h"
#include "proxy/audit/files/source.h"

struct audit_claim {
    int lock;                /* the chain is ours until this is closed */
    struct audit_entry last; /* its last file (number 0 if there is none), with the true head */
    bool crashed;            /* the last writer did not close that file, or it has been altered */
};

/* `chain` is NULL for any. */
MUST_CHECK bool audit_chain_claim(const struct home *home, struct audit_signer *signer,
                                  const char *chain, struct audit_claim *claim,
                                  struct error *error);
/* Fills in a claim that names a chain, from the store's catalog and the files. It locks nothing. */
MUST_CHECK bool audit_chain_find_head(const struct home *home, struct audit_signer *signer,
                                      const struct audit_catalog *catalog,
                                      struct audit_claim *claim, struct error *error);
/*
 * Whether the file at `index` of the store's catalog is as it was written: its lines lead to where
 * the next file's signed header, or for want of one the store, says that it ends.
 */
MUST_CHECK bool audit_chain_check_file(const struct home *home, struct audit_signer *signer,
                                       const struct audit_catalog *catalog, size_t index,
                                       bool *is_whole, struct error *error);
/* Whether some writer holds the chain now. */
bool audit_chain_is_live(const struct home *home, const char *chain);
/* Whether the chain's writer is gone, and no whole line starts at `end` or after it. */
bool audit_chain_is_abandoned(const struct home *home, const struct audit_name *chain,
                              struct audit_place end);

/* Whether the file of the chains' locks can be opened as a claim opens it. It takes no lock. */
MUST_CHECK bool audit_chain_try_locks(const struct home *home, struct error *error);
