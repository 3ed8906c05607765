#include "ca/import.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>

enum {
    CERTIFICATES_MAX = 256,
    RSA_BITS_MIN = 2048,
    SECURITY_LEVEL = 2, /* 112 bits: no SHA-1, and no short RSA key */
    NAME_SIZE = 128,
    TRIAL_LIFE_SECONDS = 60,
};

struct parts {
    STACK_OF(X509) * certificates;
    EVP_PKEY *key;
};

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

static X509 *find_signer(const struct parts *parts)
{
    for (int i = 0; i < sk_X509_num(parts->certificates); i++) {
        X509 *certificate = sk_X509_value(parts->certificates, i);
        if (X509_check_private_key(certificate, parts->key))
            return certificate;
    }
    return NULL;
}

/* The trial's name is made up, so a CA that is limited to some names may well exclude it. */
static int overlook_names(int valid, X509_STORE_CTX *check)
{
    int error = X509_STORE_CTX_get_error(check);
    return valid || error == X509_V_ERR_PERMITTED_VIOLATION ||
           error == X509_V_ERR_EXCLUDED_VIOLATION;
}

static const char *explain(int error)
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

static bool trust_roots(X509_STORE *store, const struct parts *parts)
{
    for (int i = 0; i < sk_X509_num(parts->certificates); i++) {
        X509 *certificate = sk_X509_value(parts->certificates, i);
        if (X509_self_signed(certificate, 0) == 1 && !X509_STORE_add_cert(store, certificate))
            return false;
    }
    return true;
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
    const char *text = explain(X509_STORE_CTX_get_error(check));
    return culprit ? blame(problem, culprit, text) : complain(problem, text);
}

/* The path from the verified trial leaf is the leaf, the CA, and then the CA's issuers. */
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
static bool try_out(struct ca_root *root, const struct parts *parts, time_t now, char *problem)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *leaf =
        key ? ca_root_issue(root, "trial.invalid", key, now - 1, now + TRIAL_LIFE_SECONDS) : NULL;
    X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    bool ready = leaf && store && check && trust_roots(store, parts) &&
                 X509_STORE_CTX_init(check, store, leaf, parts->certificates);
    bool done = ready ? verify_strictly(check, now, problem) && adopt_path(root, check, problem)
                      : complain(problem, "no certificate can be signed with the key");
    X509_STORE_CTX_free(check);
    X509_STORE_free(store);
    X509_free(leaf);
    EVP_PKEY_free(key);
    return done;
}

static struct ca_root *assemble(const struct parts *parts, time_t now, char *problem)
{
    X509 *signer = find_signer(parts);
    if (!signer) {
        complain(problem, "the key does not belong to any of the certificates");
        return NULL;
    }
    const char *flaw = "its key must be RSA of 2048 bits or more, P-256 or P-384";
    struct ca_root *root =
        is_widely_accepted(parts->key) ? ca_root_adopt(signer, parts->key, &flaw) : NULL;
    if (!root)
        blame(problem, signer, flaw);
    else if (!try_out(root, parts, now, problem))
        ca_root_free(&root);
    return root;
}

struct ca_root *ca_import(STACK_OF(X509) * certificates, EVP_PKEY *key, time_t now,
                          char problem[static CA_PROBLEM_SIZE])
{
    struct ca_root *root = NULL;
    if (sk_X509_num(certificates) > CERTIFICATES_MAX)
        complain(problem, "there are more than 256 certificates");
    else
        root = assemble(&(struct parts){certificates, key}, now, problem);
    ERR_clear_error();
    return root;
}
