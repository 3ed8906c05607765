#include "proxy/net/tls.h"

#include <malloc.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/clock.h"

enum {
    /* A handshake is costly, so a server may ask for only so many while we send it nothing. */
    RENEGOTIATIONS_MAX = 32,
    RENEGOTIATION_WINDOW_MS = 60 * 1000,
};

struct tls {
    SSL *ssl;
    struct buffer *wire_in;
    struct buffer *wire_out;
    const char *problem;
    int reason; /* OpenSSL's code for the problem */

    bool established;
    X509 *first_certificate; /* the peer's, if it showed one */
    long renegotiations;
    long window_base; /* how many of those came before the window */
    int64_t window_end_ms;
};

static void *allocate(size_t size, const char *file, int line)
{
    (void)file;
    (void)line;
    return malloc(size);
}

static void wipe_and_free(void *memory, const char *file, int line)
{
    (void)file;
    (void)line;
    if (memory)
        explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

static void *reallocate(void *memory, size_t size, const char *file, int line)
{
    char *moved = size ? malloc(size) : NULL;
    if (size && !moved)
        return NULL;
    slice_copy(moved, slice_take((struct slice){memory, malloc_usable_size(memory)}, size));
    wipe_and_free(memory, file, line);
    return moved;
}

bool tls_wipe_on_free(void)
{
    return CRYPTO_set_mem_functions(allocate, reallocate, wipe_and_free);
}

SSL_CTX *tls_context_new(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context)
        return NULL;
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    /* Named here because a system's own order can put a group first that costs six times more.
     * The hybrid post-quantum group exists from OpenSSL 3.5. */
    bool ready = (SSL_CTX_set1_groups_list(context, "*X25519MLKEM768:*X25519:P-256:P-384:P-521") ||
                  SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384:P-521")) &&
                 SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) &&
                 SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
                                                   "TLS_CHACHA20_POLY1305_SHA256");
    ERR_clear_error();
    if (ready)
        return context;
    SSL_CTX_free(context);
    return NULL;
}

SSL *tls_server_new(SSL_CTX *context, void *data)
{
    SSL *ssl = SSL_new(context);
    if (!ssl || !SSL_set_app_data(ssl, data)) {
        SSL_free(ssl);
        return NULL;
    }
    SSL_set_accept_state(ssl);
    return ssl;
}

static int wire_read(BIO *bio, char *bytes, size_t size, size_t *done)
{
    const struct tls *tls = BIO_get_data(bio);
    struct slice ready = slice_take(buffer_view(tls->wire_in), size);
    BIO_clear_retry_flags(bio);
    *done = ready.length;
    if (!ready.length) {
        BIO_set_retry_read(bio);
        return 0;
    }
    slice_copy(bytes, ready);
    buffer_drain(tls->wire_in, ready.length);
    return 1;
}

static int wire_write(BIO *bio, const char *bytes, size_t size, size_t *done)
{
    const struct tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    buffer_append(tls->wire_out, (struct slice){bytes, size});
    *done = size;
    return !tls->wire_out->failed;
}

static long wire_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *wire_method;

static void make_wire_method(void)
{
    wire_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "wire");
    if (!wire_method)
        return;
    BIO_meth_set_read_ex(wire_method, wire_read);
    BIO_meth_set_write_ex(wire_method, wire_write);
    BIO_meth_set_ctrl(wire_method, wire_control);
}

struct tls *tls_new(SSL *ssl, struct buffer *wire_in, struct buffer *wire_out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_wire_method);

    struct tls *tls = ssl && wire_method ? malloc(sizeof *tls) : NULL;
    BIO *bio = tls ? BIO_new(wire_method) : NULL;
    if (!bio) {
        free(tls);
        SSL_free(ssl);
        return NULL;
    }
    *tls = (struct tls){.ssl = ssl, .wire_in = wire_in, .wire_out = wire_out};
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    return tls;
}

void tls_free(struct tls **tls)
{
    struct tls *self = *tls;
    if (!self)
        return;
    /* OpenSSL discards the session of a connection that was not shut down, and we want to resume
     * it. */
    if (!self->problem)
        SSL_set_shutdown(self->ssl, SSL_SENT_SHUTDOWN | SSL_RECEIVED_SHUTDOWN);
    SSL_free(self->ssl);
    X509_free(self->first_certificate);
    free(self);
    *tls = NULL;
}

/* SSL_get_error trusts the thread's error queue, in which any other module may leave something. */
static void forget_old_errors(void)
{
    if (ERR_peek_error())
        ERR_clear_error();
}

/* OpenSSL's words, but where those would leave a person guessing why curl gets through. */
static const char *describe_failure(const struct tls *tls)
{
    long verdict = SSL_get_verify_result(tls->ssl);
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH)
        return "hostname mismatch: no subjectAltName of its certificate covers the name, and a "
               "common name (CN) does not count";
    if (verdict != X509_V_OK)
        return X509_verify_cert_error_string(verdict);
    if (tls->reason == SSL_R_UNSUPPORTED_PROTOCOL ||
        tls->reason == SSL_R_TLSV1_ALERT_PROTOCOL_VERSION)
        return "its protocol version is older than TLS 1.2";
    if (tls->reason == SSL_R_UNSAFE_LEGACY_RENEGOTIATION_DISABLED)
        return "it has only unsafe legacy renegotiation, not that of RFC 5746";
    const char *words = ERR_reason_error_string(ERR_peek_error());
    return words ? words : "TLS failed";
}

static enum io explain_stop(struct tls *tls, int result)
{
    int code = SSL_get_error(tls->ssl, result);
    if (code == SSL_ERROR_WANT_READ)
        return IO_WAIT;
    if (code == SSL_ERROR_ZERO_RETURN)
        return IO_CLOSED;

    unsigned long error = ERR_peek_error();
    tls->reason = ERR_GET_LIB(error) == ERR_LIB_SSL ? ERR_GET_REASON(error) : 0;
    tls->problem = describe_failure(tls);
    ERR_clear_error();
    return IO_FAILED;
}

enum io tls_handshake(struct tls *tls)
{
    forget_old_errors();
    int result = SSL_do_handshake(tls->ssl);
    if (result != 1)
        return explain_stop(tls, result);
    if (tls_chose_http2(tls)) /* RFC 9113 section 9.2.1 */
        SSL_set_options(tls->ssl, SSL_OP_NO_RENEGOTIATION);
    if (!tls->established)
        tls->first_certificate = SSL_get1_peer_certificate(tls->ssl);
    tls->established = true;
    return IO_OK;
}

/*
 * OpenSSL has verified a renegotiated certificate as it did the first. It must also be the same
 * one, or two servers could each see a part of one conversation (the triple handshake, RFC 7627).
 * This runs after every read, so before any data of the new session is taken or sent.
 */
static bool accept_renegotiation(struct tls *tls)
{
    long count = SSL_total_renegotiations(tls->ssl);
    if (!count)
        return true;
    if (count != tls->renegotiations && clock_steady_ms() >= tls->window_end_ms) {
        tls->window_base = tls->renegotiations;
        tls->window_end_ms = clock_steady_ms() + RENEGOTIATION_WINDOW_MS;
    }
    tls->renegotiations = count;
    const X509 *shown = SSL_get0_peer_certificate(tls->ssl);
    bool is_same = shown && tls->first_certificate && X509_cmp(shown, tls->first_certificate) == 0;
    if (count - tls->window_base > RENEGOTIATIONS_MAX)
        tls->problem = "it renegotiates TLS too often";
    else if (!is_same && (shown || SSL_is_init_finished(tls->ssl)))
        tls->problem = "it changed its certificate when it renegotiated TLS";
    return !tls->problem;
}

enum io tls_decrypt(struct tls *tls, struct buffer *plain)
{
    forget_old_errors();
    while (buffer_length(tls->wire_in) || SSL_pending(tls->ssl)) {
        /* OpenSSL may hold all but the last byte of one more record. */
        size_t size = buffer_length(tls->wire_in) + SSL3_RT_MAX_PLAIN_LENGTH;
        char *room = buffer_reserve(plain, size);
        if (!room) {
            tls->problem = "out of memory";
            return IO_FAILED;
        }
        size_t done = 0;
        enum io result = SSL_read_ex(tls->ssl, room, size, &done) ? IO_OK : explain_stop(tls, 0);
        if (result != IO_FAILED && !accept_renegotiation(tls)) {
            explicit_bzero(room, done);
            return IO_FAILED;
        }
        if (result != IO_OK)
            return result;
        buffer_commit(plain, done);
        /* A session ticket leaves a write buffer behind. Only between records: CVE-2024-4741. */
        if (!buffer_length(tls->wire_in) && !SSL_has_pending(tls->ssl))
            (void)SSL_free_buffers(tls->ssl);
    }
    return IO_WAIT;
}

bool tls_is_busy(const struct tls *tls)
{
    return tls->established && !tls->problem && SSL_in_init(tls->ssl);
}

bool tls_encrypt(struct tls *tls, struct slice plain)
{
    size_t done = 0;
    forget_old_errors();
    /* A write would carry the handshake on by itself, and pass by accept_renegotiation. */
    if (tls->problem || tls_is_busy(tls))
        return false;
    tls->window_end_ms = 0;
    if (SSL_write_ex(tls->ssl, plain.data, plain.length, &done))
        return true;
    (void)explain_stop(tls, 0);
    return false;
}

void tls_shutdown(struct tls *tls)
{
    bool said = SSL_get_shutdown(tls->ssl) & SSL_SENT_SHUTDOWN;
    if (!said && !tls->problem && SSL_is_init_finished(tls->ssl))
        (void)SSL_shutdown(tls->ssl);
    forget_old_errors();
}

/*
 * Many servers never send close_notify, and curl and browsers do without it. A record or a
 * handshake that is left unfinished still shows that something was cut off.
 */
bool tls_may_end_here(const struct tls *tls)
{
    bool amid_record = SSL_has_pending(tls->ssl) || strcmp(SSL_rstate_string(tls->ssl), "RH") != 0;
    return !SSL_is_server(tls->ssl) && !tls->problem && SSL_is_init_finished(tls->ssl) &&
           !amid_record;
}

bool tls_alpn_was_refused(const struct tls *tls)
{
    return tls->reason == SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL;
}

bool tls_chose_http2(const struct tls *tls)
{
    const unsigned char *name = NULL;
    unsigned length = 0;
    SSL_get0_alpn_selected(tls->ssl, &name, &length);
    return slice_equal((struct slice){(const char *)name, length}, SLICE("h2"));
}

const char *tls_problem(const struct tls *tls)
{
    return tls->problem;
}

/* Reading a ClientHello without answering it. */

struct hello_result {
    char *name;
    bool done;
};

bool hello_starts(struct slice bytes)
{
    return bytes.data[0] == SSL3_RT_HANDSHAKE;
}

/*
 * Many protocols open with a length, so one byte says little. A server may skip other records
 * before the hello, or ignore its record's version, so either sign of TLS is enough.
 */
static enum io recognise(struct slice bytes)
{
    const char *record = bytes.data;
    if (record[0] < SSL3_RT_CHANGE_CIPHER_SPEC || record[0] > SSL3_RT_APPLICATION_DATA)
        return IO_CLOSED;
    if (bytes.length < 2)
        return IO_WAIT;
    if (record[1] == SSL3_VERSION_MAJOR)
        return hello_starts(bytes) ? IO_OK : IO_FAILED;
    if (!hello_starts(bytes))
        return IO_CLOSED;
    if (bytes.length <= SSL3_RT_HEADER_LENGTH)
        return IO_WAIT;
    return record[SSL3_RT_HEADER_LENGTH] == SSL3_MT_CLIENT_HELLO ? IO_FAILED : IO_CLOSED;
}

/* OpenSSL calls this for every hello that it could parse, with a name or without. */
static int take_name(SSL *ssl, int *alert, void *unused)
{
    (void)unused;
    struct hello_result *result = SSL_get_app_data(ssl);
    struct slice name = slice_of(SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name));
    result->done = slice_to_string(name, result->name, HELLO_NAME_SIZE);
    *alert = SSL_AD_USER_CANCELLED;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *hello_context;

static void make_hello_context(void)
{
    hello_context = SSL_CTX_new(TLS_server_method());
    if (hello_context)
        SSL_CTX_set_tlsext_servername_callback(hello_context, take_name);
}

enum io hello_read_name(struct slice bytes, char name[static HELLO_NAME_SIZE])
{
    name[0] = '\0';
    enum io recognised = recognise(bytes);
    if (recognised != IO_OK)
        return recognised;

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_hello_context);
    struct hello_result result = {.name = name};
    SSL *ssl = hello_context ? tls_server_new(hello_context, &result) : NULL;

    SCOPED(buffer_release) struct buffer in = BUFFER_UP_TO(bytes.length);
    SCOPED(buffer_release) struct buffer unsent = BUFFER_UP_TO(HELLO_MAX);
    buffer_append(&in, bytes);
    SCOPED(tls_free) struct tls *tls = tls_new(ssl, &in, &unsent);
    enum io state = tls && !in.failed ? tls_handshake(tls) : IO_FAILED;
    return result.done ? IO_OK : state == IO_WAIT ? IO_WAIT : IO_FAILED;
}
