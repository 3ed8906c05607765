/* TLS as a transformation of bytes in memory. The stream that owns it does all the I/O. */
#pragma once

#include <openssl/ssl.h>

#include "proxy/net/loop.h"
#include "tokenizer/base/buffer.h"
#include "tokenizer/base/slice.h"

enum {
    HELLO_MAX = 16 * 1024,
    HELLO_NAME_SIZE = 256,
};

struct tls;

/* A context with the settings that both sides share. NULL on failure. */
MUST_CHECK SSL_CTX *tls_context_new(const SSL_METHOD *method);
/* The server's side of a handshake, with `data` as its app data. NULL without memory. */
MUST_CHECK SSL *tls_server_new(SSL_CTX *context, void *data);
/*
 * Has OpenSSL wipe all that it frees, its records of plaintext too. That covers more than its own
 * SSL_OP_CLEANSE_PLAINTEXT, and costs less. False if OpenSSL has already been used.
 */
MUST_CHECK bool tls_wipe_on_free(void);

/* Takes `ssl`, even on failure. Ciphertext is taken from `wire_in` and appended to `wire_out`. */
MUST_CHECK struct tls *tls_new(SSL *ssl, struct buffer *wire_in, struct buffer *wire_out);
void tls_free(struct tls **tls);

MUST_CHECK enum io tls_handshake(struct tls *tls);
/* Decrypts all of `wire_in`. The result says why it stopped, so it is never IO_OK. */
MUST_CHECK enum io tls_decrypt(struct tls *tls, struct buffer *plain);
/*
 * Whether the peer has begun a further handshake, or a message of one. Nothing can be encrypted
 * until tls_decrypt has been given the rest.
 */
bool tls_is_busy(const struct tls *tls);
MUST_CHECK bool tls_encrypt(struct tls *tls, struct slice plain);
/* Appends close_notify, which tells the peer that nothing was cut off. */
void tls_shutdown(struct tls *tls);

/* Whether the end of the input, with no close_notify, would be the proper end of the data. */
bool tls_may_end_here(const struct tls *tls);

/* After a failed handshake: whether the server took none of the protocols that ALPN offered. */
bool tls_alpn_was_refused(const struct tls *tls);
/* After the handshake: whether ALPN settled on "h2". */
bool tls_chose_http2(const struct tls *tls);

/* Static text on why a call failed, or NULL if none did. */
const char *tls_problem(const struct tls *tls);

/* Whether a stream that starts with these bytes, at least one, is TLS. */
bool hello_starts(struct slice bytes);

/*
 * Of a stream's first bytes, at least one. IO_CLOSED if they are not TLS, and IO_WAIT if more are
 * needed. After IO_OK, `name` is the ClientHello's SNI, or empty.
 */
MUST_CHECK enum io hello_read_name(struct slice bytes, char name[static HELLO_NAME_SIZE]);
