/*
 * The certificates shown to clients: minted on demand, and kept in a bounded cache that threads
 * share. All have one key, which is not the root's and lives only in memory.
 */
#pragma once

#include "ca/root.h"

struct ca_leaves;

/* The root must outlive the cache. NULL if OpenSSL fails. */
__attribute__((warn_unused_result)) struct ca_leaves *ca_leaves_new(const struct ca_root *root);
void ca_leaves_free(struct ca_leaves **leaves);

/*
 * Gives `ssl` a certificate that is valid at `now`, with its key and chain. `host` is a DNS name or
 * an IP literal without brackets. False if the root has expired, the host is empty or longer than
 * a DNS name can be, or OpenSSL fails.
 */
__attribute__((warn_unused_result)) bool ca_leaves_use(struct ca_leaves *leaves, const char *host,
                                                       time_t now, SSL *ssl);
