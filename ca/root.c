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
    STACK_OF(X509) * path;
    EVP_PKEY *key;
    struct ca_root *successor;
    time_t handover;
};

void ca_bytes_release(struct ca_bytes *bytes)
{
    OPENSSL_clear_free(bytes->data, bytes->length);
    *bytes = (struct ca_bytes){0};
}

static const char *find_problem(X509 *certificate, const EVP_PKEY *key)
{
    uint32_t flags = X509_get_extension_flags(certificate);
    if (!X509_check_private_key(certificate, key))
        return "the key does not belong to the certificate";
    if (!(flags & EXFLAG_CA) || !(flags & EXFLAG_BCONS_CRITICAL))
        return "the certificate has no critical basicConstraints with CA:TRUE";
    if (!(flags & EXFLAG_KUSAGE) || !(X509_get_key_usage(certificate) & KU_KEY_CERT_SIGN))
        return "the certificate has no keyUsage with keyCertSign";
    if (!X509_get0_subject_key_id(certificate))
        return "the certificate has no subjectKeyIdentifier";
    return NULL;
}

bool ca_root_add_issuer(struct ca_root *root, X509 *issuer)
{
    /* OpenSSL parses extensions on first use: have that done before threads share the result. */
    (void)X509_get_extension_flags(issuer);
    return X509_add_cert(root->path, issuer, X509_ADD_FLAG_UP_REF);
}

struct ca_root *ca_root_adopt(X509 *certificate, EVP_PKEY *key, const char **problem)
{
    *problem = find_problem(certificate, key);
    if (*problem)
        return NULL;
    struct ca_root *root = calloc(1, sizeof *root);
    if (root) {
        root->path = sk_X509_new_null();
        root->key = EVP_PKEY_up_ref(key) ? key : NULL;
    }
    if (!root || !root->path || !root->key || !ca_root_add_issuer(root, certificate)) {
        *problem = "out of memory";
        ca_root_free(&root);
    }
    return root;
}

struct ca_root *ca_root_new(time_t now)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate =
        key ? certificate_new_root(key, now - ROOT_BACKDATE_SECONDS, now + ROOT_LIFE_SECONDS)
            : NULL;
    const char *problem = NULL;
    struct ca_root *root = certificate ? ca_root_adopt(certificate, key, &problem) : NULL;
    X509_free(certificate);
    EVP_PKEY_free(key);
    return root;
}

void ca_root_free(struct ca_root **root)
{
    while (*root) {
        struct ca_root *self = *root;
        *root = self->successor;
        sk_X509_pop_free(self->path, X509_free);
        EVP_PKEY_free(self->key);
        free(self);
    }
}

X509 *ca_root_certificate(const struct ca_root *root)
{
    return sk_X509_value(root->path, 0);
}

const STACK_OF(X509) * ca_root_path(const struct ca_root *root)
{
    return root->path;
}

static X509 *top_of(const struct ca_root *root)
{
    return sk_X509_value(root->path, sk_X509_num(root->path) - 1);
}

X509 *ca_root_anchor(const struct ca_root *root, size_t index)
{
    if (index == 0)
        return top_of(root);
    X509 *next = index == 1 && root->successor ? top_of(root->successor) : NULL;
    return next && X509_cmp(next, top_of(root)) != 0 ? next : NULL;
}

bool ca_root_limits_names(const struct ca_root *root)
{
    for (int i = 0; i < sk_X509_num(root->path); i++) {
        if (X509_get_ext_by_NID(sk_X509_value(root->path, i), NID_name_constraints, -1) >= 0)
            return true;
    }
    return false;
}

time_t ca_root_expiry(const struct ca_root *root)
{
    time_t first = 0;
    for (int i = 0; i < sk_X509_num(root->path); i++) {
        struct tm end = {0};
        const ASN1_TIME *not_after = X509_get0_notAfter(sk_X509_value(root->path, i));
        time_t expiry = ASN1_TIME_to_tm(not_after, &end) ? timegm(&end) : 0;
        if (i == 0 || expiry < first)
            first = expiry;
    }
    return first;
}

bool ca_root_fingerprint(const struct ca_root *root,
                         unsigned char digest[static CA_FINGERPRINT_SIZE])
{
    return X509_digest(ca_root_certificate(root), EVP_sha256(), digest, NULL);
}

bool ca_root_appoint(struct ca_root *root, const struct ca_root *successor, time_t handover)
{
    const char *problem = NULL;
    ca_root_free(&root->successor);
    root->handover = handover;
    root->successor = ca_root_adopt(ca_root_certificate(successor), successor->key, &problem);
    for (int i = 1; root->successor && i < sk_X509_num(successor->path); i++) {
        if (!ca_root_add_issuer(root->successor, sk_X509_value(successor->path, i)))
            ca_root_free(&root->successor);
    }
    return root->successor != NULL;
}

const struct ca_root *ca_root_successor(const struct ca_root *root)
{
    return root->successor;
}

time_t ca_root_handover(const struct ca_root *root)
{
    return root->handover;
}

long ca_root_days_left(const struct ca_root *root, time_t now)
{
    time_t left = ca_root_expiry(root->successor ? root->successor : root) - now;
    return (long)((left + DAY_SECONDS - 1) / DAY_SECONDS);
}

bool ca_root_is_retired(const struct ca_root *root, time_t now)
{
    return root->successor && now >= root->handover;
}

void ca_root_settle(struct ca_root **root, time_t now)
{
    if (!ca_root_is_retired(*root, now))
        return;
    struct ca_root *retired = *root;
    *root = retired->successor;
    retired->successor = NULL;
    ca_root_free(&retired);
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
    bool done = memory != NULL;
    for (size_t i = 0; done && ca_root_anchor(root, i); i++)
        done = PEM_write_bio_X509(memory, ca_root_anchor(root, i));
    done = done && copy_out(memory, pem);
    BIO_free(memory);
    return done;
}

static bool encode_one(BIO *out, const struct ca_root *root)
{
    bool done = i2d_X509_bio(out, ca_root_certificate(root)) &&
                i2d_PKCS8PrivateKey_bio(out, root->key, NULL, NULL, 0, NULL, NULL);
    for (int i = 1; done && i < sk_X509_num(root->path); i++)
        done = i2d_X509_bio(out, sk_X509_value(root->path, i));
    return done;
}

static bool encode_succession(BIO *out, const struct ca_root *root)
{
    ASN1_INTEGER *handover = ASN1_INTEGER_new();
    bool done = handover && ASN1_INTEGER_set_int64(handover, root->handover) &&
                ASN1_item_i2d_bio(ASN1_ITEM_rptr(ASN1_INTEGER), out, handover) &&
                encode_one(out, root->successor);
    ASN1_INTEGER_free(handover);
    return done;
}

bool ca_root_export(const struct ca_root *root, struct ca_bytes *bytes)
{
    BIO *memory = BIO_new(BIO_s_mem());
    bool done = memory && encode_one(memory, root) &&
                (!root->successor || encode_succession(memory, root)) && copy_out(memory, bytes);
    BIO_free(memory);
    return done;
}

/* Stops at the end, or before a handover time. */
static struct ca_root *decode_one(const unsigned char **at, const unsigned char *end,
                                  const char **problem)
{
    X509 *certificate = d2i_X509(NULL, at, end - *at);
    EVP_PKEY *key = certificate ? d2i_AutoPrivateKey(NULL, at, end - *at) : NULL;
    struct ca_root *root = key ? ca_root_adopt(certificate, key, problem) : NULL;
    X509_free(certificate);
    EVP_PKEY_free(key);
    while (root && *at < end && **at != V_ASN1_INTEGER) {
        X509 *issuer = d2i_X509(NULL, at, end - *at);
        if (!issuer || !ca_root_add_issuer(root, issuer))
            ca_root_free(&root);
        X509_free(issuer);
    }
    return root;
}

static bool decode_succession(struct ca_root *root, const unsigned char *at,
                              const unsigned char *end, const char **problem)
{
    int64_t seconds = 0;
    ASN1_INTEGER *handover = d2i_ASN1_INTEGER(NULL, &at, end - at);
    if (handover && ASN1_INTEGER_get_int64(&seconds, handover))
        root->successor = decode_one(&at, end, problem);
    ASN1_INTEGER_free(handover);
    root->handover = seconds;
    return root->successor && at == end;
}

struct ca_root *ca_root_import(const void *data, size_t length, const char **problem)
{
    *problem = NULL;
    struct ca_root *root = NULL;
    if (length && length <= LONG_MAX) {
        const unsigned char *at = data;
        const unsigned char *end = at + length;
        root = decode_one(&at, end, problem);
        if (root && at < end && !decode_succession(root, at, end, problem))
            ca_root_free(&root);
    }
    if (!root && !*problem)
        *problem = "it is not a certificate and a private key";
    ERR_clear_error();
    return root;
}

X509 *ca_root_issue(const struct ca_root *root, const char *host, EVP_PKEY *key, time_t not_before,
                    time_t not_after)
{
    time_t expiry = ca_root_expiry(root);
    return certificate_new_leaf(ca_root_certificate(root), root->key, host, key, not_before,
                                not_after < expiry ? not_after : expiry);
}
