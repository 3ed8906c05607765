#include "proxy/net/trust.h"

#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdlib.h>

#include "proxy/base/pem.h"
#include "proxy/net/system_roots.h"
#include "proxy/net/tls.h"

enum {
    SESSION_SLOTS = 256
};

/* A resumed handshake checks no name, so a session is kept with the one it was verified for. */
struct saved_session {
    struct destination destination;
    SSL_SESSION *session;
};

struct trust {
    SSL_CTX *context;
    struct system_roots *roots;
    int destination_index; /* of each SSL's own copy of its destination */
    pthread_mutex_t lock;
    struct saved_session sessions[SESSION_SLOTS];
};

static struct saved_session *slot_for(struct trust *trust, const struct destination *destination)
{
    uint32_t hash = slice_hash(slice_of(destination->host.name)) + destination->port;
    return &trust->sessions[hash % SESSION_SLOTS];
}

static int save_session(SSL *ssl, SSL_SESSION *session)
{
    struct trust *trust = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    const struct destination *destination = SSL_get_ex_data(ssl, trust->destination_index);
    struct saved_session *slot = slot_for(trust, destination);

    pthread_mutex_lock(&trust->lock);
    SSL_SESSION *old = slot->session;
    *slot = (struct saved_session){*destination, session};
    pthread_mutex_unlock(&trust->lock);
    SSL_SESSION_free(old);
    return 1;
}

static void free_destination(void *ssl, void *destination, CRYPTO_EX_DATA *all, int index,
                             long number, void *pointer)
{
    (void)ssl, (void)all, (void)index, (void)number, (void)pointer;
    free(destination);
}

/* As in curl and browsers, a wildcard is a whole first label, before at least two others. */
static bool name_covers(struct slice pattern, struct slice host)
{
    if (slice_starts_with(pattern, SLICE("*."))) {
        pattern = slice_drop(pattern, SLICE("*.").length);
        if (!slice_contains(pattern, SLICE(".")) || !slice_cut(&host, '.').length)
            return false;
    }
    return slice_equal_nocase(pattern, host);
}

static bool has_name_constraints(const STACK_OF(X509) * chain)
{
    for (int i = 0; i < sk_X509_num(chain); i++) {
        if (X509_get_ext_by_NID(sk_X509_value(chain, i), NID_name_constraints, -1) >= 0)
            return true;
    }
    return false;
}

static bool leaf_covers(const X509_STORE_CTX *check, struct slice host)
{
    GENERAL_NAMES *names =
        X509_get_ext_d2i(X509_STORE_CTX_get0_cert(check), NID_subject_alt_name, NULL, NULL);
    bool covers = false;
    for (int i = 0; !covers && i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        if (name->type != GEN_DNS)
            continue;
        struct slice pattern = {(const char *)ASN1_STRING_get0_data(name->d.dNSName),
                                (size_t)ASN1_STRING_length(name->d.dNSName)};
        /* With its final dot, a name would slip past those that a CA is forbidden to issue. */
        if (slice_ends_with(pattern, SLICE(".")) &&
            !has_name_constraints(X509_STORE_CTX_get0_chain(check)))
            pattern.length--;
        covers = name_covers(pattern, host);
    }
    GENERAL_NAMES_free(names);
    return covers;
}

/*
 * OpenSSL matches no underscore with a wildcard, and no name that ends in a dot, and has no setting
 * for either. Only its verdict on the name is reviewed here; all its other checks go on.
 */
static int review_name(int verified, X509_STORE_CTX *check)
{
    if (verified || X509_STORE_CTX_get_error(check) != X509_V_ERR_HOSTNAME_MISMATCH)
        return verified;
    const char *host = X509_VERIFY_PARAM_get0_host(X509_STORE_CTX_get0_param(check), 0);
    if (!host || !leaf_covers(check, slice_of(host)))
        return 0;
    X509_STORE_CTX_set_error(check, X509_V_OK);
    return 1;
}

/* The certificates that the peer sent begin with its own. */
static int verify_chain(X509_STORE_CTX *check, void *roots)
{
    const STACK_OF(X509) *sent = X509_STORE_CTX_get0_untrusted(check);
    for (int i = 0; i < sk_X509_num(sent); i++)
        system_roots_load_for(roots, sk_X509_value(sent, i));
    return X509_verify_cert(check) > 0;
}

struct trust *trust_new_empty(struct error *error)
{
    struct trust *trust = allocate_zeroed(1, sizeof *trust, error);
    if (!trust)
        return NULL;
    pthread_mutex_init(&trust->lock, NULL);
    trust->destination_index = SSL_get_ex_new_index(0, NULL, NULL, NULL, free_destination);
    SSL_CTX *context = trust->context = tls_context_new(TLS_client_method());
    if (!context || trust->destination_index < 0 || !SSL_CTX_set_app_data(context, trust)) {
        error_set(error, "cannot set up TLS toward servers");
        trust_free(&trust);
        return NULL;
    }
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, review_name);
    /* Servers use both to ask for a client certificate, and may serve a client that has none. */
    SSL_CTX_clear_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_post_handshake_auth(context, 1);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context, save_session);
    /* What the operator names is an anchor, be it a root or an intermediate. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    return trust;
}

struct trust *trust_new(struct error *error)
{
    struct trust *trust = trust_new_empty(error);
    if (!trust)
        return NULL;
    trust->roots = system_roots_read(SSL_CTX_get_cert_store(trust->context));
    if (!trust->roots) {
        error_no_memory(error);
        trust_free(&trust);
        return NULL;
    }
    SSL_CTX_set_cert_verify_callback(trust->context, verify_chain, trust->roots);
    return trust;
}

void trust_free(struct trust **trust)
{
    struct trust *self = *trust;
    if (!self)
        return;
    for (size_t i = 0; i < SESSION_SLOTS; i++)
        SSL_SESSION_free(self->sessions[i].session);
    system_roots_free(&self->roots);
    SSL_CTX_free(self->context);
    pthread_mutex_destroy(&self->lock);
    free(self);
    *trust = NULL;
}

bool trust_add(struct trust *trust, struct slice content, struct error *error)
{
    SCOPED(pem_release) struct pem pem = {0};
    if (!pem_read(&pem, content, error) || !pem_require_certificate(&pem, error))
        return false;
    X509_STORE *store = SSL_CTX_get_cert_store(trust->context);
    for (int i = 0; i < sk_X509_num(pem.certificates); i++) {
        if (!X509_STORE_add_cert(store, sk_X509_value(pem.certificates, i)))
            return error_no_memory(error);
    }
    return true;
}

static bool require_name(SSL *ssl, const struct host *host)
{
    X509_VERIFY_PARAM *check = SSL_get0_param(ssl);
    if (host->is_ip)
        return X509_VERIFY_PARAM_set1_ip_asc(check, host->name);
    X509_VERIFY_PARAM_set_hostflags(check, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT |
                                               X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    /* An empty name would turn the check off. */
    return host->name[0] && X509_VERIFY_PARAM_set1_host(check, host->name, 0) &&
           SSL_set_tlsext_host_name(ssl, host->name);
}

SSL *trust_client(struct trust *trust, const struct destination *destination, bool offer_http2)
{
    struct slice protocols = offer_http2 ? SLICE("\x02h2\x08http/1.1") : SLICE("\x08http/1.1");
    SSL *ssl = SSL_new(trust->context);
    struct destination *copy = malloc(sizeof *copy);
    if (!ssl || !copy || !require_name(ssl, &destination->host) ||
        SSL_set_alpn_protos(ssl, (const unsigned char *)protocols.data,
                            (unsigned)protocols.length) != 0 ||
        !SSL_set_ex_data(ssl, trust->destination_index, copy)) {
        free(copy);
        SSL_free(ssl);
        return NULL;
    }
    *copy = *destination;

    /* A ticket is for one use (RFC 8446 appendix C.4). */
    struct saved_session *slot = slot_for(trust, destination);
    SSL_SESSION *session = NULL;
    pthread_mutex_lock(&trust->lock);
    if (destination_equal(&slot->destination, destination)) {
        session = slot->session;
        slot->session = NULL;
    }
    pthread_mutex_unlock(&trust->lock);
    if (session)
        (void)SSL_set_session(ssl, session);
    SSL_SESSION_free(session);
    SSL_set_connect_state(ssl);
    return ssl;
}
