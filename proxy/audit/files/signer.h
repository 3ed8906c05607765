/*
 * Signs with the audit log's Ed25519 key, and checks signatures. Keys and signatures are in hex.
 * Each kind of statement that is signed opens with words of its own, so that no signature can be
 * passed off as one of another kind.
 */
#pragma once

#include "proxy/audit/line.h"
#include "proxy/store/home.h"

/* Start from zeros, and always release. */
struct audit_signer {
    EVP_PKEY *key;
    char public_key[AUDIT_KEY_DIGITS + 1];
    EVP_MD_CTX *hasher; /* for checking lines, by one thread at a time */
};

MUST_CHECK bool audit_signer_load(struct audit_signer *signer, const struct home *home,
                                  struct error *error);
/* A signer that can only check. */
MUST_CHECK bool audit_signer_parse(struct audit_signer *signer, struct slice public_key,
                                   struct error *error);
void audit_signer_release(struct audit_signer *signer);

MUST_CHECK bool audit_signer_sign(const struct audit_signer *signer, struct slice statement,
                                  char signature[static AUDIT_SIGNATURE_DIGITS + 1]);
bool audit_signer_check(const struct audit_signer *signer, struct slice statement,
                        struct slice signature);

/* The same for the head of a chain, which is what a line's signature is on. */
MUST_CHECK bool audit_signer_sign_head(const struct audit_signer *signer, const char *chain,
                                       const struct audit_head *head,
                                       char signature[static AUDIT_SIGNATURE_DIGITS + 1]);
bool audit_line_is_authentic(const struct audit_signer *signer, const char *chain,
                             const struct audit_line *line);
