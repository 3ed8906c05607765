#include "ca/root.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SERIAL_BITS = 127,
    COMMON_NAME_MAX = 64, /* RFC 5280 appendix A.1 */

    DAY_SECONDS = 24 * 60 * 60,
    /* For clients whose clocks are slow, such as a machine resumed from a snapshot. */
    ROOT_BACKDATE_SECONDS = 7 * DAY_SECONDS,
    ROOT_LIFE_SECONDS = 20 * 365 * DAY_SECONDS,

    CERTIFICATES_MAX = 256,
    RSA_BITS_MIN = 2048,
    SECURITY_LEVEL = 2, /* 112 bits: no SHA-1, and no short RSA key */
    NAME_SIZE = 128,
    TEST_LIFE_SECONDS = 60,
};

/* Building certificates that the strictest clients accept (RFC 5280). */

static X509 *certificate_new(EVP_PKEY *key, time_t not_before, time_t not_after)
{
    X509 *certificate = X509_new();
    BIGNUM *serial = BN_new();
    /* Firefox refuses two certificates with one serial number, and Go refuses a negative one. */
    bool done = certificate && serial &&
                BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
                X509_set_version(certificate, X509_VERSION_3) &&
                ASN1_TIME_set(X509_getm_notBefore(certificate), not_before) &&
                ASN1_TIME_set(X509_getm_notAfter(certificate), not_after) &&
                X509_set_pubkey(certificate, key);
    BN_free(serial);
    if (done)
        return certificate;
    X509_free(certificate);
    return NULL;
}

static bool add_to_subject(X509 *certificate, int field, const char *text)
{
    return X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), field, MBSTRING_UTF8,
                                      (const unsigned char *)text, -1, -1, 0);
}

/* `value` is in OpenSSL's configuration syntax, so it must never come from a peer. */
static bool add_extension(X509 *certificate, X509 *issuer, int kind, const char *value)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, kind, value);
    bool done = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return done;
}

static bool list_name(GENERAL_NAMES *names, const char *host)
{
    ERR_set_mark();
    GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_IPADD, host, 0);
    ERR_pop_to_mark();
    if (!name)
        name = a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_DNS, host, 0);
    bool listed = name && sk_GENERAL_NAME_push(names, name) > 0;
    if (!listed)
        GENERAL_NAME_free(name);
    return listed;
}

static bool add_alternative_names(X509 *certificate, struct ca_names hosts)
{
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    bool listed = names != NULL;
    for (size_t i = 0; listed && i < hosts.count; i++)
        listed = list_name(names, hosts.items[i]);
    bool done = listed && X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0,
                                            X509V3_ADD_DEFAULT) == 1;
    GENERAL_NAMES_free(names);
    return done;
}

static bool sign(X509 *certificate, X509 *issuer, EVP_PKEY *issuer_key)
{
    return X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
           add_extension(certificate, issuer, NID_subject_key_identifier, "hash") &&
           add_extension(certificate, issuer, NID_authority_key_identifier, "keyid:always") &&
           X509_sign(certificate, issuer_key, EVP_sha256()) > 0;
}

/* The CA and its stored form. */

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

/* Shares the certificate that issued the last one. */
static bool ca_root_add_issuer(struct ca_root *root, X509 *issuer)
{
    /* OpenSSL parses extensions on first use: have that done before threads share the result. */
    (void)X509_get_extension_flags(issuer);
    return X509_add_cert(root->path, issuer, X509_ADD_FLAG_UP_REF);
}

/* Shares the certificate and the key. On NULL, `*problem` is static text that says why. */
static struct ca_root *ca_root_adopt(X509 *certificate, EVP_PKEY *key, const char **problem)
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
    X509 *own =
        key ? certificate_new(key, now - ROOT_BACKDATE_SECONDS, now + ROOT_LIFE_SECONDS) : NULL;
    /* Trust stores look roots up by subject, so two installations must not share one. */
    uint32_t tag = 0;
    char name[COMMON_NAME_MAX];
    bool made = own && RAND_bytes((unsigned char *)&tag, sizeof tag) == 1 &&
                snprintf(name, sizeof name, "coatcheck CA %08x", tag) > 0 &&
                add_to_subject(own, NID_organizationName, "coatcheck") &&
                add_to_subject(own, NID_commonName, name) &&
                add_extension(own, own, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
                add_extension(own, own, NID_key_usage, "critical,keyCertSign,cRLSign") &&
                sign(own, own, key);
    const char *problem = NULL;
    struct ca_root *root = made ? ca_root_adopt(own, key, &problem) : NULL;
    X509_free(own);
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

bool ca_root_set_successor(struct ca_root *root, const struct ca_root *successor, time_t handover)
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

void ca_root_promote_successor(struct ca_root **root, time_t now)
{
    if (!ca_root_is_retired(*root, now))
        return;
    struct ca_root *retired = *root;
    *root = retired->successor;
    retired->successor = NULL;
    ca_root_free(&retired);
}

/* A memory BIO wipes what it has held, when it grows and when it is freed. */
bool ca_bytes_copy_out(BIO *memory, struct ca_bytes *bytes)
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
    done = done && ca_bytes_copy_out(memory, pem);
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

bool ca_root_export(const struct ca_root *root, struct ca_bytes *bytes)
{
    BIO *memory = BIO_new(BIO_s_mem());
    ASN1_INTEGER *handover = ASN1_INTEGER_new();
    bool done = memory && handover && encode_one(memory, root);
    if (done && root->successor)
        done = ASN1_INTEGER_set_int64(handover, root->handover) &&
               ASN1_item_i2d_bio(ASN1_ITEM_rptr(ASN1_INTEGER), memory, handover) &&
               encode_one(memory, root->successor);
    done = done && ca_bytes_copy_out(memory, bytes);
    ASN1_INTEGER_free(handover);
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

X509 *ca_root_issue(const struct ca_root *root, struct ca_names names, EVP_PKEY *key,
                    time_t not_before, time_t not_after)
{
    const char *host = names.items[0];
    X509 *issuer = ca_root_certificate(root);
    time_t expiry = ca_root_expiry(root);
    X509 *leaf = certificate_new(key, not_before, not_after < expiry ? not_after : expiry);
    /* Clients read the alternative name. The organisation keeps the subject from being empty. */
    if (leaf && add_to_subject(leaf, NID_organizationName, "coatcheck") &&
        (strlen(host) > COMMON_NAME_MAX || add_to_subject(leaf, NID_commonName, host)) &&
        add_alternative_names(leaf, names) &&
        add_extension(leaf, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
        add_extension(leaf, issuer, NID_key_usage, "critical,digitalSignature") &&
        add_extension(leaf, issuer, NID_ext_key_usage, "serverAuth") &&
        sign(leaf, issuer, root->key))
        return leaf;
    X509_free(leaf);
    return NULL;
}

/* Taking over a CA that someone else made, such as a company's intermediate. */

static bool complain(char *problem, const char *text)
{
    (void)snprintf(problem, CA_PROBLEM_SIZE, "%s", text);
    return false;
}

static bool blame(char *problem, const X509 *certificate, const char *text)
{
    char name[NAME_SIZE] = "";
    X509_NAME_oneline(X509_get_subject_name(certificate), name, sizeof name);
    (void)snprintf(problem, CA_PROBLEM_SIZE, "%s: %s", name, text);
    return false;
}

/* What browsers, Go, Java and rustls all verify. */
static bool is_widely_accepted(const EVP_PKEY *key)
{
    char group[NAME_SIZE] = "";
    if (EVP_PKEY_is_a(key, "RSA"))
        return EVP_PKEY_get_bits(key) >= RSA_BITS_MIN;
    return EVP_PKEY_get_group_name(key, group, sizeof group, NULL) &&
           (strcmp(group, SN_X9_62_prime256v1) == 0 || strcmp(group, SN_secp384r1) == 0);
}

/* The test leaf's name is made up, so a CA that is limited to some names may well exclude it. */
static int overlook_names(int valid, X509_STORE_CTX *check)
{
    int error = X509_STORE_CTX_get_error(check);
    return valid || error == X509_V_ERR_PERMITTED_VIOLATION ||
           error == X509_V_ERR_EXCLUDED_VIOLATION;
}

static const char *describe_failure(int error)
{
    switch (error) {
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
        return "its issuer is missing; the chain must go up to and include the root";
    case X509_V_ERR_INVALID_PURPOSE:
        return "its extendedKeyUsage does not allow serverAuth";
    case X509_V_ERR_PATH_LENGTH_EXCEEDED:
        return "its pathlen allows no further CA below it";
    default:
        return X509_verify_cert_error_string(error);
    }
}

static bool verify_strictly(X509_STORE_CTX *check, time_t now, char *problem)
{
    X509_VERIFY_PARAM *rules = X509_STORE_CTX_get0_param(check);
    X509_VERIFY_PARAM_set_flags(rules, X509_V_FLAG_X509_STRICT);
    X509_VERIFY_PARAM_set_purpose(rules, X509_PURPOSE_SSL_SERVER);
    X509_VERIFY_PARAM_set_auth_level(rules, SECURITY_LEVEL);
    X509_VERIFY_PARAM_set_time(rules, now);
    X509_STORE_CTX_set_verify_cb(check, overlook_names);
    if (X509_verify_cert(check) == 1)
        return true;
    const X509 *culprit = X509_STORE_CTX_get_current_cert(check);
    const char *text = describe_failure(X509_STORE_CTX_get_error(check));
    return culprit ? blame(problem, culprit, text) : complain(problem, text);
}

/* The path from the verified test leaf is the leaf, the CA, and then the CA's issuers. */
static bool adopt_path(struct ca_root *root, X509_STORE_CTX *check, char *problem)
{
    const STACK_OF(X509) *path = X509_STORE_CTX_get0_chain(check);
    if (X509_cmp(sk_X509_value(path, 1), ca_root_certificate(root)) != 0)
        return complain(problem, "the key belongs to more than one certificate; give only one");
    for (int i = 2; i < sk_X509_num(path); i++) {
        if (!ca_root_add_issuer(root, sk_X509_value(path, i)))
            return complain(problem, "out of memory");
    }
    return true;
}

/* Issues a leaf and verifies it as a strict client would, which also puts the chain in order. */
static bool try_out(struct ca_root *root, STACK_OF(X509) * certificates, time_t now, char *problem)
{
    const struct ca_names names = {(const char *[]){"trial.invalid"}, 1};
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *leaf = key ? ca_root_issue(root, names, key, now - 1, now + TEST_LIFE_SECONDS) : NULL;
    X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    bool ready = leaf && store && check;
    for (int i = 0; ready && i < sk_X509_num(certificates); i++) {
        X509 *certificate = sk_X509_value(certificates, i);
        if (X509_self_signed(certificate, 0) == 1)
            ready = X509_STORE_add_cert(store, certificate);
    }
    ready = ready && X509_STORE_CTX_init(check, store, leaf, certificates);
    bool done = ready ? verify_strictly(check, now, problem) && adopt_path(root, check, problem)
                      : complain(problem, "no certificate can be signed with the key");
    X509_STORE_CTX_free(check);
    X509_STORE_free(store);
    X509_free(leaf);
    EVP_PKEY_free(key);
    return done;
}

struct ca_root *ca_import(STACK_OF(X509) * certificates, EVP_PKEY *key, time_t now,
                          char problem[static CA_PROBLEM_SIZE])
{
    if (sk_X509_num(certificates) > CERTIFICATES_MAX) {
        complain(problem, "there are more than 256 certificates");
        return NULL;
    }
    X509 *signer = NULL;
    for (int i = 0; !signer && i < sk_X509_num(certificates); i++) {
        if (X509_check_private_key(sk_X509_value(certificates, i), key))
            signer = sk_X509_value(certificates, i);
    }
    const char *flaw = "its key must be RSA of 2048 bits or more, P-256 or P-384";
    struct ca_root *root =
        signer && is_widely_accepted(key) ? ca_root_adopt(signer, key, &flaw) : NULL;
    if (!signer)
        complain(problem, "the key does not belong to any of the certificates");
    else if (!root)
        blame(problem, signer, flaw);
    else if (!try_out(root, certificates, now, problem))
        ca_root_free(&root);
    ERR_clear_error();
    return root;
}
