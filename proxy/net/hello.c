#include "proxy/net/hello.h"

#include <pthread.h>

#include "proxy/net/tls.h"

struct reading {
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
    struct reading *reading = SSL_get_app_data(ssl);
    struct slice name = slice_of(SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name));
    reading->done = slice_to_string(name, reading->name, HELLO_NAME_SIZE);
    *alert = SSL_AD_USER_CANCELLED;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *context;

static void make_context(void)
{
    context = SSL_CTX_new(TLS_server_method());
    if (context)
        SSL_CTX_set_tlsext_servername_callback(context, take_name);
}

enum io hello_read_name(struct slice bytes, char name[static HELLO_NAME_SIZE])
{
    name[0] = '\0';
    enum io recognised = recognise(bytes);
    if (recognised != IO_OK)
        return recognised;

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_context);
    struct reading reading = {.name = name};
    SSL *ssl = context ? SSL_new(context) : NULL;
    if (!ssl || !SSL_set_app_data(ssl, &reading)) {
        SSL_free(ssl);
        return IO_FAILED;
    }
    SSL_set_accept_state(ssl);

    SCOPED(buffer_release) struct buffer in = BUFFER_UP_TO(bytes.length);
    SCOPED(buffer_release) struct buffer unsent = BUFFER_UP_TO(HELLO_MAX);
    buffer_append(&in, bytes);
    SCOPED(tls_free) struct tls *tls = tls_new(ssl, &in, &unsent);
    enum io state = tls && !in.failed ? tls_handshake(tls) : IO_FAILED;
    return reading.done ? IO_OK : state == IO_WAIT ? IO_WAIT : IO_FAILED;
}
