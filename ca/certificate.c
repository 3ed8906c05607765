#include "ca/certificate.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum {
    SERIAL_BITS = 127,
    COMMON_NAME_MAX = 64, /* RFC 5280 appendix A.1 */
};

/* Random, since Firefox refuses two certificates with one serial; positive, as Go demands. */
static bool set_serial(X509 *certificate)
{
    BIGNUM *serial = BN_new();
    bool done = serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate));
    BN_free(serial);
    return done;
}

static X509 *start(EVP_PKEY *key, time_t not_before, time_t not_after)
{
    X509 *certificate = X509_new();
    if (certificate && X509_set_version(certificate, X509_VERSION_3) && set_serial(certificate) &&
        ASN1_TIME_set(X509_getm_notBefore(certificate), not_before) &&
        ASN1_TIME_set(X509_getm_notAfter(certificate), not_after) &&
        X509_set_pubkey(certificate, key))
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

static GENERAL_NAME *general_name(const char *host)
{
    ERR_set_mark();
    GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_IPADD, host, 0);
    ERR_pop_to_mark();
    return name ? name : a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_DNS, host, 0);
}

static bool add_alternative_name(X509 *certificate, const char *host)
{
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    GENERAL_NAME *name = general_name(host);
    bool listed = names && name && sk_GENERAL_NAME_push(names, name) > 0;
    if (!listed)
        GENERAL_NAME_free(name);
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

/* Trust stores look roots up by subject, so two installations must not share one. */
static bool name_root(X509 *root)
{
    uint32_t tag = 0;
    char name[COMMON_NAME_MAX];
    return RAND_bytes((unsigned char *)&tag, sizeof tag) == 1 &&
           snprintf(name, sizeof name, "coatcheck CA %08x", tag) > 0 &&
           add_to_subject(root, NID_organizationName, "coatcheck") &&
           add_to_subject(root, NID_commonName, name);
}

X509 *certificate_new_root(EVP_PKEY *key, time_t not_before, time_t not_after)
{
    X509 *root = start(key, not_before, not_after);
    if (root && name_root(root) &&
        add_extension(root, root, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
        add_extension(root, root, NID_key_usage, "critical,keyCertSign,cRLSign") &&
        sign(root, root, key))
        return root;
    X509_free(root);
    return NULL;
}

/* Clients read the alternative name. The organisation keeps the subject from being empty. */
static bool name_leaf(X509 *leaf, const char *host)
{
    return add_to_subject(leaf, NID_organizationName, "coatcheck") &&
           (strlen(host) > COMMON_NAME_MAX || add_to_subject(leaf, NID_commonName, host)) &&
           add_alternative_name(leaf, host);
}

X509 *certificate_new_leaf(X509 *issuer, EVP_PKEY *issuer_key, const char *host, EVP_PKEY *key,
                           time_t not_before, time_t not_after)
{
    X509 *leaf = start(key, not_before, not_after);
    if (leaf && name_leaf(leaf, host) &&
        add_extension(leaf, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
        add_extension(leaf, issuer, NID_key_usage, "critical,digitalSignature") &&
        add_extension(leaf, issuer, NID_ext_key_usage, "serverAuth") &&
        sign(leaf, issuer, issuer_key))
        return leaf;
    X509_free(leaf);
    return NULL;
}
