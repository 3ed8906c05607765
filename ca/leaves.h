/*
 * A cache of the certificates that a server shows to clients, with their one key. It has no CA, and
 * asks a source for each leaf that it lacks. Threads share it.
 */
#pragma once

#include "ca/root.h"

struct ca_leaf {
    struct ca_bytes chain; /* as DER: the leaf, and then each issuer that a client needs */
    time_t renew_at;
};

struct ca_leaf_source {
    /* Fills a zeroed leaf, which the cache releases in any case. */
    bool (*issue)(void *context, const char *host, time_t now, struct ca_leaf *leaf);
    void *context;
};

struct ca_leaves;

/* `key` is from ca_signer_leaf_key, and stays the caller's. NULL if OpenSSL fails. */
CA_MUST_CHECK struct ca_leaves *ca_leaves_new(struct ca_bytes key, struct ca_leaf_source source);
void ca_leaves_free(struct ca_leaves **leaves);

/* For when the source's CA may have changed. */
void ca_leaves_forget(struct ca_leaves *leaves);

/*
 * Gives `ssl` a certificate that is valid at `now`, with its key and chain. `host` is a DNS name or
 * an IP literal without brackets. False if the source has none, the host is empty or longer than a
 * DNS name can be, or OpenSSL fails.
 */
CA_MUST_CHECK bool ca_leaves_use(struct ca_leaves *leaves, const char *host, time_t now, SSL *ssl);
