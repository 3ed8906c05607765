#include "proxy/console/certificate.h"

#include <openssl/err.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "proxy/base/text.h"
#include "proxy/ipc/change_signal.h"
#include "proxy/ipc/peer.h"
#include "proxy/net/tls.h"

enum {
    RETRY_SECONDS = 60
};

struct console_certificate {
    SSL_CTX *context;

    /* The rest is for one from keyd. */
    struct console_issuer keyd;
    const struct change_signal *changes;
    struct ca_edition edition;
    time_t renew_at;
    uint64_t stamp, asked_stamp; /* of the store when keyd was last asked, and is now */
    struct job *job;
};

/* The first certificate is the key's. */
static SSL_CTX *context_of(const struct pem *pem, struct error *error)
{
    SSL_CTX *context = tls_context_new(TLS_server_method());
    STACK_OF(X509) *issuers = sk_X509_dup(pem->certificates);
    X509 *own = sk_X509_shift(issuers);
    bool is_ready = context && own && SSL_CTX_set_num_tickets(context, 0) &&
                    SSL_CTX_use_cert_and_key(context, own, pem->key, issuers, 1) == 1;
    sk_X509_free(issuers);
    if (is_ready) {
        /* A resumed session would outlast its certificate. */
        SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
        SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE);
        return context;
    }
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    error_set(error, "the certificate is of no use for TLS: %s", reason ? reason : "out of memory");
    ERR_clear_error();
    SSL_CTX_free(context);
    return NULL;
}

/* The operator's. */

static bool blame_time(struct error *error, const char *words, const ASN1_TIME *time)
{
    struct tm parts = {0};
    char text[sizeof "2000-01-01 00:00 UTC"] = "";
    if (ASN1_TIME_to_tm(time, &parts))
        (void)strftime(text, sizeof text, "%Y-%m-%d %H:%M UTC", &parts);
    return error_set(error, "the certificate %s %s", words, text);
}

bool console_certificate_check(struct pem *pem, time_t now, struct error *error)
{
    STACK_OF(X509) *all = pem->certificates;
    int at = 0;
    while (at < sk_X509_num(all) && !X509_check_private_key(sk_X509_value(all, at), pem->key))
        at++;
    ERR_clear_error();
    if (at >= sk_X509_num(all))
        return error_set(error, "the key does not belong to the certificate");
    X509 *own = sk_X509_value(all, at);
    for (; at; at--)
        (void)sk_X509_set(all, at, sk_X509_value(all, at - 1));
    (void)sk_X509_set(all, 0, own);

    if (X509_cmp_time(X509_get0_notAfter(own), &now) <= 0)
        return blame_time(error, "expired on", X509_get0_notAfter(own));
    if (X509_cmp_time(X509_get0_notBefore(own), &now) > 0)
        return blame_time(error, "is not valid before", X509_get0_notBefore(own));
    SSL_CTX *trial = context_of(pem, error);
    SSL_CTX_free(trial);
    return trial != NULL;
}

struct console_certificate *console_certificate_adopt(const struct pem *pem, struct error *error)
{
    struct console_certificate *certificate = allocate_zeroed(1, sizeof *certificate, error);
    if (certificate && !(certificate->context = context_of(pem, error)))
        console_certificate_free(&certificate);
    return certificate;
}

/* keyd's. */

/* The context of a job. */
struct certificate_order {
    int channel;
    struct ipc_request *request;
};

static void run_order(void *context)
{
    const struct certificate_order *order = context;
    (void)!ipc_exchange(order->channel, order->request); /* The owner looks at the request. */
}

static void release_order(void *context)
{
    struct certificate_order *order = context;
    ipc_request_free(&order->request);
    free(order);
}

/* It has no bytes if the one at hand is still good. */
static bool take_answer(struct console_certificate *certificate, const struct ipc_request *request,
                        struct error *error)
{
    const struct ipc_certificate *answer = &request->certificate;
    if (!request->succeeded)
        return error_set(error, "%s", request->error.text);
    if (!buffer_length(&answer->bytes))
        return true;
    SCOPED(pem_release) struct pem pem = {0};
    SSL_CTX *context =
        pem_read(&pem, buffer_view(&answer->bytes), error) ? context_of(&pem, error) : NULL;
    if (!context)
        return false;
    SSL_CTX_free(certificate->context);
    certificate->context = context;
    certificate->edition = answer->edition;
    certificate->renew_at = answer->renew_at;
    return true;
}

static bool obtain_first(struct console_certificate *certificate, struct error *error)
{
    void *page = mmap(NULL, sizeof *certificate->changes, PROT_READ, MAP_SHARED,
                      certificate->keyd.change_counter, 0);
    if (page == MAP_FAILED)
        return error_set_errno(error, "cannot map the store's change counter");
    certificate->changes = page;
    certificate->stamp = certificate->changes->due + 1;
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_CONSOLE_CERTIFICATE);
    if (!request)
        return error_no_memory(error);
    (void)!ipc_exchange(certificate->keyd.channel, request);
    return take_answer(certificate, request, error);
}

struct console_certificate *console_certificate_obtain(const struct console_issuer *keyd,
                                                       struct error *error)
{
    struct console_certificate *certificate = allocate_zeroed(1, sizeof *certificate, error);
    if (certificate)
        certificate->keyd = *keyd;
    if (certificate && !obtain_first(certificate, error))
        console_certificate_free(&certificate);
    return certificate;
}

static void start_order(struct console_certificate *certificate, bool is_due)
{
    static const struct job_type type = {run_order, release_order, .is_owed = true};
    const struct console_issuer *keyd = &certificate->keyd;
    struct certificate_order *order = malloc(sizeof *order);
    if (!order)
        return;
    *order = (struct certificate_order){keyd->channel, ipc_request_new(IPC_CONSOLE_CERTIFICATE)};
    if (!order->request) {
        free(order);
        return;
    }
    if (!is_due)
        order->request->certificate.edition = certificate->edition;
    certificate->asked_stamp = certificate->changes->due + 1;
    certificate->job = job_start(keyd->queue, &type, order, certificate, keyd->owner);
}

bool console_certificate_is_current(struct console_certificate *certificate, uint64_t *stamp)
{
    if (!certificate->changes)
        return true;
    if (!*stamp)
        *stamp = certificate->changes->due + 1;
    bool is_due = time(NULL) >= certificate->renew_at;
    if (!is_due && certificate->stamp >= *stamp)
        return true;
    if (!certificate->job)
        start_order(certificate, is_due);
    return !certificate->job;
}

void console_certificate_poll(struct console_certificate *certificate)
{
    const struct certificate_order *order = certificate->job ? job_result(certificate->job) : NULL;
    struct error error;
    if (!order)
        return;
    if (!take_answer(certificate, order->request, &error)) {
        text_notice("warning: the console keeps its certificate for now: %s", error.text);
        certificate->renew_at = time(NULL) + RETRY_SECONDS;
    }
    certificate->stamp = certificate->asked_stamp;
    job_free(&certificate->job);
}

SSL *console_certificate_accept(const struct console_certificate *certificate)
{
    return tls_server_new(certificate->context, NULL);
}

void console_certificate_free(struct console_certificate **certificate)
{
    struct console_certificate *self = *certificate;
    if (!self)
        return;
    job_free(&self->job);
    SSL_CTX_free(self->context);
    if (self->changes)
        munmap((void *)self->changes, sizeof *self->changes);
    free(self);
    *certificate = NULL;
}
