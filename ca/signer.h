/*
 * Gives a running server the certificates that it shows to clients. The signer owns its CA. Threads
 * share it, and one of them may replace the CA meanwhile.
 */
#pragma once

#include "ca/root.h"

struct ca_signer;

/* It signs nothing before ca_signer_replace. NULL without memory. */
CA_MUST_CHECK struct ca_signer *ca_signer_new(void);
void ca_signer_free(struct ca_signer **signer);

/* Takes `*root`, even on failure. If it is the CA in use, the cached leaves stay.
 * Only one thread may call this. */
CA_MUST_CHECK bool ca_signer_replace(struct ca_signer *signer, struct ca_root **root);

/* As ca_leaves_use and ca_root_pem, for the CA whose turn it is at `now`. */
CA_MUST_CHECK bool ca_signer_use(struct ca_signer *signer, const char *host, time_t now, SSL *ssl);
CA_MUST_CHECK bool ca_signer_pem(struct ca_signer *signer, time_t now, struct ca_bytes *pem);

/*
 * The leaves of one CA, of which the signer has a cache for the present CA and one for its
 * successor. A leaf is made on demand. All leaves of a cache have one key, which is not the root's
 * and lives only in memory.
 */

struct ca_leaves;

/* The root must outlive the cache. NULL if OpenSSL fails. */
CA_MUST_CHECK struct ca_leaves *ca_leaves_new(const struct ca_root *root);
void ca_leaves_free(struct ca_leaves **leaves);

/*
 * Gives `ssl` a certificate that is valid at `now`, with its key and chain. `host` is a DNS name or
 * an IP literal without brackets. False if the root has expired, the host is empty or longer than
 * a DNS name can be, or OpenSSL fails.
 */
CA_MUST_CHECK bool ca_leaves_use(struct ca_leaves *leaves, const char *host, time_t now, SSL *ssl);
