#include "tokenizer/crypto/wrap.h"

#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/encrypt.h"
#include "tokenizer/crypto/hmac.h"
#include "tokenizer/secret_private.h"

#define CONTEXT SLICE("wrapped token")

enum {
    WRAPPED_MAX = 2 * SECRET_LENGTH_MAX
};

static struct master_key *derive(struct wrap_key key)
{
    SCOPED(buffer_release) struct buffer digest = BUFFER_UP_TO(HASH_SIZE_MAX);
    SCOPED(buffer_release) struct buffer digits = BUFFER_UP_TO(2 * (size_t)HASH_SIZE_MAX);
    hmac_append(&digest, HASH_SHA256, key.salt, secret_expose(key.value));
    hex_encode(&digits, buffer_view(&digest));
    return master_key_parse(buffer_view(&digits));
}

/* It is written in hex, since random base64 now and then has the form of some vendor's key. */
bool wrap_token(struct wrap_key key, struct slice issuer, const struct secret *token,
                struct buffer *out)
{
    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(WRAPPED_MAX);
    buffer_append(&plain, issuer);
    buffer_append_byte(&plain, ' ');
    buffer_append(&plain, secret_expose(token));
    SCOPED(master_key_free) struct master_key *derived = derive(key);
    SCOPED(buffer_release) struct buffer encrypted = BUFFER_UP_TO(WRAPPED_MAX);
    if (plain.failed || !derived || !encrypt(derived, CONTEXT, buffer_view(&plain), &encrypted))
        return false;
    buffer_append_text(out, WRAP_MARK);
    hex_encode(out, buffer_view(&encrypted));
    return !out->failed;
}

struct secret *wrap_open(struct wrap_key key, struct slice text, struct buffer *issuer)
{
    struct slice digits = slice_drop(text, SLICE(WRAP_MARK).length);
    size_t size = digits.length / 2;
    SCOPED(buffer_release) struct buffer encrypted = BUFFER_UP_TO(WRAPPED_MAX);
    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(WRAPPED_MAX);
    SCOPED(master_key_free) struct master_key *derived = derive(key);
    char *room = size ? buffer_reserve(&encrypted, size) : NULL;
    if (!room || !derived || !hex_decode(room, size, digits) ||
        !decrypt(derived, CONTEXT, (struct slice){room, size}, &plain))
        return NULL;
    struct slice token = buffer_view(&plain);
    buffer_append(issuer, slice_cut(&token, ' '));
    return secret_new(token);
}
