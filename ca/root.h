/*
 * The certificate authority: a certificate and its key, its issuers if it is an intermediate, and
 * during a rotation the CA that will succeed it. It never changes once threads share it.
 */
#pragma once

#include <openssl/x509.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

enum {
    CA_FINGERPRINT_SIZE = 32,

    CA_PROBLEM_SIZE = 400,
};

/* This folder includes nothing from the others, so it spells the attribute itself. */
#define CA_MUST_CHECK __attribute__((warn_unused_result))

struct ca_root;

/* Owned bytes. They may hold the private key, so release them only with ca_bytes_release. */
struct ca_bytes {
    unsigned char *data;
    size_t length;
};

/* Wipes and frees. It accepts a zeroed struct, and fits the cleanup attribute. */
void ca_bytes_release(struct ca_bytes *bytes);
/* All that a memory BIO holds. */
CA_MUST_CHECK bool ca_bytes_copy_out(BIO *memory, struct ca_bytes *bytes);

/* A new P-256 root, valid from a little before `now`. NULL if OpenSSL fails. */
CA_MUST_CHECK struct ca_root *ca_root_new(time_t now);
void ca_root_free(struct ca_root **root);

/* Belongs to the root. */
X509 *ca_root_certificate(const struct ca_root *root);
/* Its certificate, then each issuer in turn. It belongs to the root. */
const STACK_OF(X509) * ca_root_path(const struct ca_root *root);
/* What clients must trust: the top of the path, then a successor's if that differs, then NULL. */
X509 *ca_root_anchor(const struct ca_root *root, size_t index);
/* Whether any of the path has name constraints. */
bool ca_root_limits_names(const struct ca_root *root);
/* When the first of the path, and with it every leaf, stops being valid. */
time_t ca_root_expiry(const struct ca_root *root);
/* SHA-256 of the certificate, as `openssl x509 -fingerprint -sha256` gives it. */
CA_MUST_CHECK bool ca_root_fingerprint(const struct ca_root *root,
                                       unsigned char digest[static CA_FINGERPRINT_SIZE]);
/* The anchors, as PEM with no terminator. */
CA_MUST_CHECK bool ca_root_pem(const struct ca_root *root, struct ca_bytes *pem);

/* Has a copy of `successor`, which has none of its own, take over at `handover`. */
CA_MUST_CHECK bool ca_root_set_successor(struct ca_root *root, const struct ca_root *successor,
                                         time_t handover);
/* NULL if there is none. It belongs to the root. */
const struct ca_root *ca_root_successor(const struct ca_root *root);
time_t ca_root_handover(const struct ca_root *root);
/* Until the successor expires, or with none the root itself. Rounded up; 0 or less once it has. */
long ca_root_days_left(const struct ca_root *root, time_t now);
/* Whether a successor has taken over. ca_root_promote_successor then puts that in the root's place.
 */
bool ca_root_is_retired(const struct ca_root *root, time_t now);
void ca_root_promote_successor(struct ca_root **root, time_t now);

/*
 * As DER: the certificate, the private key in the clear, the issuers, and then any handover time
 * with the same for the successor. Encrypt it before storing it.
 */
CA_MUST_CHECK bool ca_root_export(const struct ca_root *root, struct ca_bytes *bytes);
/*
 * Reads what ca_root_export wrote; the caller wipes `data`. Refuses a certificate whose leaves
 * strict clients would reject. On NULL, `*problem` is a static phrase that says why.
 */
CA_MUST_CHECK struct ca_root *ca_root_import(const void *data, size_t length, const char **problem);

/* DNS names and IP literals, at least one. They are borrowed. */
struct ca_names {
    const char *const *items;
    size_t count;
};

/* A TLS server's certificate. It belongs to the caller. */
CA_MUST_CHECK X509 *ca_root_issue(const struct ca_root *root, struct ca_names names, EVP_PKEY *key,
                                  time_t not_before, time_t not_after);

/*
 * Takes over a CA that someone else made. The certificates are the key's own and its issuers up to
 * a root, in any order. Both stay the caller's. Refuses a CA whose leaves strict clients would
 * reject at `now`.
 */
CA_MUST_CHECK struct ca_root *ca_import(STACK_OF(X509) * certificates, EVP_PKEY *key, time_t now,
                                        char problem[static CA_PROBLEM_SIZE]);
