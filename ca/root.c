#include "ca/root.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

#include "ca/certificate.h"

enum {
    DAY_SECONDS = 24 * 60 * 60,
    /* For clients whose clocks are slow, such as a machine resumed from a snapshot. */
    ROOT_BACKDATE_SECONDS = 7 * DAY_SECONDS,
    ROOT_LIFE_SECONDS = 20 * 365 * DAY_SECONDS,
};

struct ca_root {
    X509 *certificate;
    EVP_PKEY *key;
};

void ca_bytes_release(struct ca_bytes *bytes)
{
    OPENSSL_clear_free(bytes->data, bytes->length);
    *bytes = (struct ca_bytes){0};
}

struct ca_root *ca_root_new(time_t now)
{
    struct ca_root *root = calloc(1, sizeof *root);
    if (!root)
        return NULL;
    root->key = EVP_EC_gen("P-256");
    if (root->key)
        root->certificate =
            certificate_new_root(root->key, now - ROOT_BACKDATE_SECONDS, now + ROOT_LIFE_SECONDS);
    if (!root->certificate)
        ca_root_free(&root);
    return root;
}

void ca_root_free(struct ca_root **root)
{
    if (!*root)
        return;
    X509_free((*root)->certificate);
    EVP_PKEY_free((*root)->key);
    free(*root);
    *root = NULL;
}

X509 *ca_root_certificate(const struct ca_root *root)
{
    return root->certificate;
}

time_t ca_root_expiry(const struct ca_root *root)
{
    struct tm end = {0};
    return ASN1_TIME_to_tm(X509_get0_notAfter(root->certificate), &end) ? timegm(&end) : 0;
}

bool ca_root_fingerprint(const struct ca_root *root,
                         unsigned char digest[static CA_FINGERPRINT_SIZE])
{
    return X509_digest(root->certificate, EVP_sha256(), digest, NULL);
}

/* A memory BIO wipes what it has held, when it grows and when it is freed. */
static bool copy_out(BIO *memory, struct ca_bytes *bytes)
{
    char *data = NULL;
    size_t length = (size_t)BIO_get_mem_data(memory, &data);
    bytes->data = OPENSSL_memdup(data, length);
    bytes->length = bytes->data ? length : 0;
    return bytes->data != NULL;
}

bool ca_root_pem(const struct ca_root *root, struct ca_bytes *pem)
{
    BIO *memory = BIO_new(BIO_s_mem());
    bool done = memory && PEM_write_bio_X509(memory, root->certificate) && copy_out(memory, pem);
    BIO_free(memory);
    return done;
}

bool ca_root_export(const struct ca_root *root, struct ca_bytes *bytes)
{
    BIO *memory = BIO_new(BIO_s_mem());
    bool done = memory && i2d_X509_bio(memory, root->certificate) &&
                i2d_PKCS8PrivateKey_bio(memory, root->key, NULL, NULL, 0, NULL, NULL) &&
                copy_out(memory, bytes);
    BIO_free(memory);
    return done;
}

static bool decode(struct ca_root *root, const unsigned char *data, size_t length)
{
    if (!length || length > LONG_MAX)
        return false;
    const unsigned char *end = data + length;
    root->certificate = d2i_X509(NULL, &data, end - data);
    root->key = root->certificate ? d2i_AutoPrivateKey(NULL, &data, end - data) : NULL;
    return root->key && data == end;
}

static const char *find_problem(const struct ca_root *root)
{
    uint32_t flags = X509_get_extension_flags(root->certificate);
    if (!X509_check_private_key(root->certificate, root->key))
        return "the key does not belong to the certificate";
    if (!(flags & EXFLAG_CA) || !(flags & EXFLAG_BCONS_CRITICAL))
        return "the certificate has no critical basicConstraints with CA:TRUE";
    if (!(flags & EXFLAG_KUSAGE) || !(X509_get_key_usage(root->certificate) & KU_KEY_CERT_SIGN))
        return "the certificate has no keyUsage with keyCertSign";
    if (!X509_get0_subject_key_id(root->certificate))
        return "the certificate has no subjectKeyIdentifier";
    return NULL;
}

struct ca_root *ca_root_import(const void *data, size_t length, const char **problem)
{
    struct ca_root *root = calloc(1, sizeof *root);
    if (!root)
        *problem = "out of memory";
    else if (!decode(root, data, length))
        *problem = "it is not a certificate and a private key";
    else
        *problem = find_problem(root);
    if (*problem) {
        ERR_clear_error();
        ca_root_free(&root);
    }
    return root;
}

X509 *ca_root_issue(const struct ca_root *root, const char *host, EVP_PKEY *key, time_t not_before,
                    time_t not_after)
{
    time_t expiry = ca_root_expiry(root);
    return certificate_new_leaf(root->certificate, root->key, host, key, not_before,
                                not_after < expiry ? not_after : expiry);
}
