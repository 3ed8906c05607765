#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "ca/signer.h"
#include "tokenizer/base/compiler.h"

static const time_t NOW = 1800000000, HOUR = 3600, DAY = 86400;

static struct ca_root *root;
static struct ca_leaves *leaves;
static SSL_CTX *context;

static struct ca_signer *signers[4];
static size_t signer_count;

static bool issue(void *signer, const char *host, time_t now, struct ca_leaf *leaf)
{
    return ca_signer_issue(signer, (struct ca_names){&host, 1}, now, leaf);
}

/* A cache that a signer with a copy of this CA feeds. */
static struct ca_leaves *leaves_of(const struct ca_root *authority)
{
    SCOPED(ca_bytes_release) struct ca_bytes bytes = {0};
    SCOPED(ca_bytes_release) struct ca_bytes key = {0};
    const char *problem = NULL;
    struct ca_signer *signer = signers[signer_count++] = ca_signer_new();
    if (!signer || !ca_root_export(authority, &bytes) || !ca_signer_leaf_key(signer, &key))
        return NULL;
    ca_signer_replace(signer,
                      &(struct ca_root *){ca_root_import(bytes.data, bytes.length, &problem)});
    return ca_leaves_new(key, (struct ca_leaf_source){issue, signer});
}

static int set_up(void **state)
{
    (void)state;
    root = ca_root_new(NOW);
    leaves = root ? leaves_of(root) : NULL;
    context = SSL_CTX_new(TLS_server_method());
    return !leaves || !context;
}

static int tear_down(void **state)
{
    (void)state;
    SSL_CTX_free(context);
    ca_leaves_free(&leaves);
    ca_root_free(&root);
    while (signer_count)
        ca_signer_free(&signers[--signer_count]);
    return 0;
}

static void release(X509 **certificate)
{
    X509_free(*certificate);
}

static X509 *leaf_from(struct ca_leaves *cache, const char *host, time_t now)
{
    SSL *ssl = SSL_new(context);
    X509 *leaf = NULL;
    if (ca_leaves_use(cache, host, now, ssl) && SSL_check_private_key(ssl)) {
        leaf = SSL_get_certificate(ssl);
        X509_up_ref(leaf);
    }
    SSL_free(ssl);
    return leaf;
}

static int verdict(X509 *leaf, const char *host, time_t now)
{
    X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    X509_STORE_add_cert(store, ca_root_certificate(root));
    X509_STORE_CTX_init(check, store, leaf, NULL);
    X509_VERIFY_PARAM *demands = X509_STORE_CTX_get0_param(check);
    X509_VERIFY_PARAM_set_flags(demands, X509_V_FLAG_X509_STRICT | X509_V_FLAG_CHECK_SS_SIGNATURE);
    X509_VERIFY_PARAM_set_purpose(demands, X509_PURPOSE_SSL_SERVER);
    X509_VERIFY_PARAM_set_hostflags(demands, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    X509_VERIFY_PARAM_set_time(demands, now);
    if (!X509_VERIFY_PARAM_set1_ip_asc(demands, host))
        X509_VERIFY_PARAM_set1_host(demands, host, 0);
    int result = X509_verify_cert(check) == 1 ? X509_V_OK : X509_STORE_CTX_get_error(check);
    X509_STORE_CTX_free(check);
    X509_STORE_free(store);
    return result;
}

static void leaves_pass_strict_checks_even_on_a_slow_clock(void **state)
{
    (void)state;
    char longest[254] = {0};
    for (size_t i = 0; i < 253; i++)
        longest[i] = i % 64 == 63 ? '.' : 'a';
    const char *hosts[] = {"api.example.com", "localhost", "127.0.0.1", "::1",
                           "1.2.3.4.example", longest};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        SCOPED(release) X509 *leaf = leaf_from(leaves, hosts[i], NOW);
        assert_non_null(leaf);
        assert_int_equal(verdict(leaf, hosts[i], NOW), X509_V_OK);
        assert_int_equal(verdict(leaf, hosts[i], NOW - HOUR), X509_V_OK);
        assert_int_equal(verdict(leaf, "other.example", NOW), X509_V_ERR_HOSTNAME_MISMATCH);
    }
}

static void a_host_cannot_add_names_or_overflow(void **state)
{
    (void)state;
    SCOPED(release) X509 *leaf = leaf_from(leaves, "a.example,DNS:b.example", NOW);
    assert_int_equal(verdict(leaf, "b.example", NOW), X509_V_ERR_HOSTNAME_MISMATCH);

    char too_long[255] = {0};
    memset(too_long, 'a', 254);
    assert_null(leaf_from(leaves, too_long, NOW));
    assert_null(leaf_from(leaves, "", NOW));
}

static void a_leaf_shares_nothing_with_the_root(void **state)
{
    (void)state;
    X509 *issuer = ca_root_certificate(root);
    SCOPED(release) X509 *leaf = leaf_from(leaves, "example.com", NOW);
    assert_int_not_equal(EVP_PKEY_eq(X509_get0_pubkey(leaf), X509_get0_pubkey(issuer)), 1);
    assert_true(X509_NAME_cmp(X509_get_subject_name(leaf), X509_get_subject_name(issuer)));
    assert_true(
        ASN1_OCTET_STRING_cmp(X509_get0_subject_key_id(leaf), X509_get0_subject_key_id(issuer)));
    assert_false(X509_check_ca(leaf));
}

static void leaves_are_kept_then_renewed_when_the_clock_moves_either_way(void **state)
{
    (void)state;
    SCOPED(release) X509 *first = leaf_from(leaves, "renew.example", NOW);
    SCOPED(release) X509 *again = leaf_from(leaves, "renew.example", NOW + HOUR);
    assert_ptr_equal(first, again);

    for (time_t now = NOW; now < NOW + 90 * DAY; now += DAY) {
        SCOPED(release) X509 *leaf = leaf_from(leaves, "renew.example", now);
        assert_int_equal(verdict(leaf, "renew.example", now + DAY), X509_V_OK);
    }
    SCOPED(release) X509 *earlier = leaf_from(leaves, "renew.example", NOW);
    assert_int_equal(verdict(earlier, "renew.example", NOW), X509_V_OK);
    assert_true(ASN1_INTEGER_cmp(X509_get0_serialNumber(first), X509_get0_serialNumber(earlier)));
}

static void no_leaf_outlives_the_root(void **state)
{
    (void)state;
    time_t expiry = ca_root_expiry(root);
    assert_true(expiry > NOW + 3650 * DAY);
    SCOPED(release) X509 *leaf = leaf_from(leaves, "late.example", expiry - HOUR);
    assert_int_equal(ASN1_TIME_cmp_time_t(X509_get0_notAfter(leaf), expiry), 0);
    assert_null(leaf_from(leaves, "late.example", expiry));
}

static void *mint_many(void *failures)
{
    for (int i = 0; i < 1500; i++) {
        char host[32];
        (void)snprintf(host, sizeof host, "host%d.example", i);
        SCOPED(release) X509 *leaf = leaf_from(leaves, host, NOW);
        *(int *)failures += !leaf || X509_check_host(leaf, host, 0, 0, NULL) != 1 ||
                            ASN1_STRING_type(X509_get0_serialNumber(leaf)) != V_ASN1_INTEGER;
    }
    return NULL;
}

static void threads_get_the_right_leaves_with_positive_serials_as_the_cache_overflows(void **state)
{
    (void)state;
    int failures[2] = {0};
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, mint_many, &failures[0]), 0);
    mint_many(&failures[1]);
    pthread_join(other, NULL);
    assert_int_equal(failures[0] + failures[1], 0);
}

static void an_imported_root_signs_for_the_original(void **state)
{
    (void)state;
    SCOPED(ca_bytes_release) struct ca_bytes bytes = {0};
    assert_true(ca_root_export(root, &bytes));
    const char *problem = NULL;
    SCOPED(ca_root_free) struct ca_root *copy = ca_root_import(bytes.data, bytes.length, &problem);
    assert_non_null(copy);
    SCOPED(ca_leaves_free) struct ca_leaves *restarted = leaves_of(copy);
    SCOPED(release) X509 *leaf = leaf_from(restarted, "example.com", NOW);
    assert_int_equal(verdict(leaf, "example.com", NOW), X509_V_OK);

    for (size_t length = 0; length < bytes.length; length += 7)
        assert_null(ca_root_import(bytes.data, length, &problem));
}

static struct ca_root *import(X509 *certificate, EVP_PKEY *key, const char **problem)
{
    unsigned char bytes[2048];
    unsigned char *end = bytes;
    assert_true(i2d_X509(certificate, &end) > 0 && i2d_PrivateKey(key, &end) > 0);
    return ca_root_import(bytes, (size_t)(end - bytes), problem);
}

/* A CA for `key` that the root's name issued, less one extension. */
static X509 *intermediate_without(int extension, EVP_PKEY *key)
{
    X509 *certificate = X509_dup(ca_root_certificate(root));
    X509_EXTENSION_free(
        X509_delete_ext(certificate, X509_get_ext_by_NID(certificate, extension, -1)));
    assert_true(X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "OU", MBSTRING_ASC,
                                           (const unsigned char *)"branch", -1, -1, 0));
    assert_true(X509_set_pubkey(certificate, key) && X509_sign(certificate, key, EVP_sha256()));
    return certificate;
}

static void an_unfit_root_is_refused_with_the_cause(void **state)
{
    (void)state;
    EVP_PKEY *key = EVP_EC_gen("P-256");
    const char *problem = NULL;
    assert_null(import(ca_root_certificate(root), key, &problem));
    assert_non_null(strstr(problem, "does not belong"));
    const int needed[] = {NID_basic_constraints, NID_key_usage, NID_subject_key_identifier};
    for (size_t i = 0; i < COUNT_OF(needed); i++) {
        SCOPED(release) X509 *certificate = intermediate_without(needed[i], key);
        assert_null(import(certificate, key, &problem));
        assert_non_null(strstr(problem, OBJ_nid2sn(needed[i])));
    }
    EVP_PKEY_free(key);
}

static int chain_length(struct ca_leaves *cache)
{
    SSL *ssl = SSL_new(context);
    STACK_OF(X509) *chain = NULL;
    assert_true(ca_leaves_use(cache, "example.com", NOW, ssl) && SSL_get0_chain_certs(ssl, &chain));
    int length = sk_X509_num(chain);
    SSL_free(ssl);
    return length;
}

static void an_issuer_is_sent_unless_it_is_self_signed(void **state)
{
    (void)state;
    EVP_PKEY *key = EVP_EC_gen("P-256");
    const char *problem = NULL;
    SCOPED(release) X509 *certificate = intermediate_without(NID_authority_key_identifier, key);
    SCOPED(ca_root_free) struct ca_root *branch = import(certificate, key, &problem);
    EVP_PKEY_free(key);
    assert_non_null(branch);
    SCOPED(ca_leaves_free) struct ca_leaves *cache = leaves_of(branch);
    assert_int_equal(chain_length(cache), 1);
    assert_int_equal(chain_length(leaves), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(leaves_pass_strict_checks_even_on_a_slow_clock),
        cmocka_unit_test(a_host_cannot_add_names_or_overflow),
        cmocka_unit_test(a_leaf_shares_nothing_with_the_root),
        cmocka_unit_test(leaves_are_kept_then_renewed_when_the_clock_moves_either_way),
        cmocka_unit_test(no_leaf_outlives_the_root),
        cmocka_unit_test(threads_get_the_right_leaves_with_positive_serials_as_the_cache_overflows),
        cmocka_unit_test(an_imported_root_signs_for_the_original),
        cmocka_unit_test(an_unfit_root_is_refused_with_the_cause),
        cmocka_unit_test(an_issuer_is_sent_unless_it_is_self_signed),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
