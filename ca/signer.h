/* The CA that a running server signs with. Threads share it, and one may replace it meanwhile. */
#pragma once

#include "ca/root.h"

struct ca_signer;

/* It signs nothing before ca_signer_replace. NULL without memory. */
__attribute__((warn_unused_result)) struct ca_signer *ca_signer_new(void);
void ca_signer_free(struct ca_signer **signer);

/* Takes `*root`, even on failure. If it is the CA in use, the cached leaves stay.
 * Only one thread may call this. */
__attribute__((warn_unused_result)) bool ca_signer_replace(struct ca_signer *signer,
                                                           struct ca_root **root);

/* As ca_leaves_use and ca_root_pem, for the CA whose turn it is at `now`. */
__attribute__((warn_unused_result)) bool ca_signer_use(struct ca_signer *signer, const char *host,
                                                       time_t now, SSL *ssl);
__attribute__((warn_unused_result)) bool ca_signer_pem(struct ca_signer *signer, time_t now,
                                                       struct ca_bytes *pem);
