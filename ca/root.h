/* The certificate authority: a root certificate and its key. It never changes once made. */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

enum {
    CA_FINGERPRINT_SIZE = 32
};

struct ca_root;

/* Owned bytes. They may hold the private key, so release them only with ca_bytes_release. */
struct ca_bytes {
    unsigned char *data;
    size_t length;
};

/* Wipes and frees. It accepts a zeroed struct, and fits the cleanup attribute. */
void ca_bytes_release(struct ca_bytes *bytes);

/* A new P-256 root, valid from a little before `now`. NULL if OpenSSL fails. */
__attribute__((warn_unused_result)) struct ca_root *ca_root_new(time_t now);
void ca_root_free(struct ca_root **root);

/* Belongs to the root. */
X509 *ca_root_certificate(const struct ca_root *root);
/* When the root, and with it every leaf, stops being valid. */
time_t ca_root_expiry(const struct ca_root *root);
/* SHA-256 of the certificate, as `openssl x509 -fingerprint -sha256` gives it. */
__attribute__((warn_unused_result)) bool
ca_root_fingerprint(const struct ca_root *root, unsigned char digest[static CA_FINGERPRINT_SIZE]);
/* The certificate alone, as PEM with no terminator: what clients are given to trust. */
__attribute__((warn_unused_result)) bool ca_root_pem(const struct ca_root *root,
                                                     struct ca_bytes *pem);

/* The certificate, then the private key in the clear, both as DER. Seal it before storing it. */
__attribute__((warn_unused_result)) bool ca_root_export(const struct ca_root *root,
                                                        struct ca_bytes *bytes);
/*
 * Reads what ca_root_export wrote; the caller wipes `data`. Refuses a certificate whose leaves
 * strict clients would reject. On NULL, `*problem` is a static phrase that says why.
 */
__attribute__((warn_unused_result)) struct ca_root *ca_root_import(const void *data, size_t length,
                                                                   const char **problem);

/* A TLS server's certificate for a DNS name or IP literal. It belongs to the caller. */
__attribute__((warn_unused_result)) X509 *ca_root_issue(const struct ca_root *root,
                                                        const char *host, EVP_PKEY *key,
                                                        time_t not_before, time_t not_after);
