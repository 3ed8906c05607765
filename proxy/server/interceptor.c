#include "proxy/server/interceptor.h"

#include <stdlib.h>

#include "proxy/net/tls.h"

struct interceptor {
    struct ca_signer *signer;
    SSL_CTX *context;
    SSL_CTX *listener_context;
    SSL_CTX *diverted_context;
};

/* A client that names another host gets a certificate for it, so that it can read its refusal. */
static int choose_certificate(SSL *ssl, void *context)
{
    const struct interceptor *interceptor = context;
    struct tunnel *tunnel = SSL_get_app_data(ssl);
    const char *sni = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    const struct host *host = &tunnel->destination.host;
    struct host named;
    /* Against RFC 6066, some clients name an IPv6 literal, and without brackets. */
    if (sni && !slice_equal(slice_of(sni), slice_of(host->name))) {
        bool valid = host_parse(slice_of(sni), &named);
        tunnel->sni_differs = !valid || !host_equal(&named, host);
        host = valid ? &named : host;
    }
    return ca_signer_use(interceptor->signer, host->name, time(NULL), ssl);
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offered, unsigned offered_size, void *context)
{
    (void)ssl;
    (void)context;
    static const unsigned char ours[] = "\x02h2\x08http/1.1\x08http/1.0";
    int result = SSL_select_next_proto((unsigned char **)chosen, chosen_size, ours, sizeof ours - 1,
                                       offered, offered_size);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* A client that came by an address names nothing (RFC 6066 section 3), so the socket must say. */
static int choose_own_certificate(SSL *ssl, void *context)
{
    const struct interceptor *interceptor = context;
    struct host host;
    if (!host_parse(slice_of(SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name)), &host))
        ip_format(SSL_get_app_data(ssl), host.name);
    return ca_signer_use(interceptor->signer, host.name, time(NULL), ssl);
}

static int learn_name(SSL *ssl, void *context)
{
    const struct interceptor *interceptor = context;
    struct client *client = SSL_get_app_data(ssl);
    const char *sni = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    struct host host;
    if (host_parse(slice_of(sni), &host)) {
        client->tunnel->destination.host = host;
    } else {
        client->tunnel->sni_differs = sni != NULL;
        ip_format(&client->aim, host.name);
    }
    return ca_signer_use(interceptor->signer, host.name, time(NULL), ssl);
}

/* HTTP/2 spends an agent's memory, so a stranger is told its refusal in HTTP/1. */
static int choose_protocol_if_known(SSL *ssl, const unsigned char **chosen,
                                    unsigned char *chosen_size, const unsigned char *offered,
                                    unsigned offered_size, void *context)
{
    const struct client *client = SSL_get_app_data(ssl);
    return client->account
               ? choose_protocol(ssl, chosen, chosen_size, offered, offered_size, context)
               : SSL_TLSEXT_ERR_NOACK;
}

static SSL_CTX *new_context(struct interceptor *interceptor, int (*choose)(SSL *, void *))
{
    SSL_CTX *context = tls_context_new(TLS_server_method());
    if (!context)
        return NULL;
    /* No resumption: it would skip the check of the name, and tickets make boto3 hang on Expect. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_cert_cb(context, choose, interceptor);
    if (SSL_CTX_set_num_tickets(context, 0))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

/* A listener negotiates no protocol, which means HTTP/1. */
static bool set_up_tls(struct interceptor *interceptor)
{
    interceptor->context = new_context(interceptor, choose_certificate);
    interceptor->listener_context = new_context(interceptor, choose_own_certificate);
    interceptor->diverted_context = new_context(interceptor, learn_name);
    if (!interceptor->context || !interceptor->listener_context || !interceptor->diverted_context)
        return false;
    SSL_CTX_set_alpn_select_cb(interceptor->context, choose_protocol, NULL);
    SSL_CTX_set_alpn_select_cb(interceptor->diverted_context, choose_protocol_if_known, NULL);
    return true;
}

struct interceptor *interceptor_new(struct ca_signer *signer, struct error *error)
{
    struct interceptor *interceptor = calloc(1, sizeof *interceptor);
    if (interceptor)
        interceptor->signer = signer;
    if (!interceptor || !set_up_tls(interceptor)) {
        error_set(error, "cannot set up TLS toward clients");
        interceptor_free(&interceptor);
    }
    return interceptor;
}

void interceptor_free(struct interceptor **interceptor)
{
    struct interceptor *self = *interceptor;
    if (!self)
        return;
    SSL_CTX_free(self->context);
    SSL_CTX_free(self->listener_context);
    SSL_CTX_free(self->diverted_context);
    free(self);
    *interceptor = NULL;
}

static SSL *new_server(SSL_CTX *context, void *data)
{
    SSL *ssl = SSL_new(context);
    if (!ssl || !SSL_set_app_data(ssl, data)) {
        SSL_free(ssl);
        return NULL;
    }
    SSL_set_accept_state(ssl);
    return ssl;
}

SSL *interceptor_accept(struct interceptor *interceptor, struct tunnel *tunnel)
{
    return new_server(interceptor->context, tunnel);
}

SSL *interceptor_divert(struct interceptor *interceptor, struct client *client)
{
    return new_server(interceptor->diverted_context, client);
}

SSL *interceptor_greet(struct interceptor *interceptor, struct ip *local)
{
    return new_server(interceptor->listener_context, local);
}
