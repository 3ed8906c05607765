/*
 * Issues the certificates that a running server shows to clients. The signer owns its CA. Threads
 * share it, and one of them may replace the CA meanwhile.
 *
 * All leaves have one key, which is not the root's and lives only in memory. The signer makes it,
 * so that all it takes from whoever asks is a host's name.
 */
#pragma once

#include <stdint.h>

#include "ca/leaves.h"

struct ca_signer;

/* It signs nothing before ca_signer_replace. NULL if OpenSSL fails. */
CA_MUST_CHECK struct ca_signer *ca_signer_new(void);
void ca_signer_free(struct ca_signer **signer);

/* Takes `*root`. */
void ca_signer_replace(struct ca_signer *signer, struct ca_root **root);

/* Whether the CA whose turn it is at `now` has expired, or there is none. */
bool ca_signer_has_expired(struct ca_signer *signer, time_t now);

/* Each of these fills zeroed bytes, which are to be released in any case. */

/* For ca_leaves_new. */
CA_MUST_CHECK bool ca_signer_leaf_key(const struct ca_signer *signer, struct ca_bytes *key);
/* As ca_root_issue and ca_root_pem, by the CA whose turn it is at `now`, unless that has expired.
 */
CA_MUST_CHECK bool ca_signer_issue(struct ca_signer *signer, struct ca_names names, time_t now,
                                   struct ca_leaf *leaf);
CA_MUST_CHECK bool ca_signer_pem(struct ca_signer *signer, time_t now, struct ca_bytes *pem);

/* For a server that must not share the key of the leaves. */

/* While it stays the same, a certificate needs no renewal before its time. It has no padding. */
struct ca_edition {
    unsigned char fingerprint[CA_FINGERPRINT_SIZE];
    int64_t handover;
};

CA_MUST_CHECK bool ca_edition_of(const struct ca_root *root, struct ca_edition *edition);
/* As ca_signer_issue, under a new key. `pem` gets that key, the certificate and its issuers. */
CA_MUST_CHECK bool ca_issue_with_key(const struct ca_root *root, struct ca_names names, time_t now,
                                     struct ca_bytes *pem, time_t *renew_at);
