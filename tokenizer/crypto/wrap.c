#include "tokenizer/crypto/wrap.h"

#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/encrypt.h"
#include "tokenizer/crypto/hmac.h"
#include "tokenizer/secret_private.h"

#define BINDING SLICE("wrapped token")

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
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(WRAPPED_MAX);
    buffer_append(&text, issuer);
    buffer_append_byte(&text, ' ');
    buffer_append(&text, secret_expose(token));
    SCOPED(secret_free) struct secret *plain = text.failed ? NULL : secret_new(buffer_view(&text));
    SCOPED(master_key_free) struct master_key *derived = derive(key);
    SCOPED(buffer_release) struct buffer sealed = BUFFER_UP_TO(WRAPPED_MAX);
    buffer_clear(&text);
    if (!plain || !derived || !seal_secret(derived, BINDING, plain, &sealed) ||
        !base64_decode(&text, buffer_view(&sealed)))
        return false;
    buffer_append_text(out, WRAP_MARK);
    hex_encode(out, buffer_view(&text));
    return !text.failed && !out->failed;
}

struct secret *wrap_open(struct wrap_key key, struct slice text, struct buffer *issuer)
{
    struct slice digits = slice_drop(text, SLICE(WRAP_MARK).length);
    size_t size = digits.length / 2;
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(WRAPPED_MAX);
    char *room = size ? buffer_reserve(&bytes, size) : NULL;
    if (!room)
        return NULL;
    buffer_commit(&bytes, size);
    if (!hex_decode(room, size, digits))
        return NULL;
    SCOPED(buffer_release) struct buffer sealed = BUFFER_UP_TO(2 * (size_t)WRAPPED_MAX);
    base64_encode(&sealed, buffer_view(&bytes));
    SCOPED(master_key_free) struct master_key *derived = derive(key);
    SCOPED(secret_free)
    struct secret *plain = derived ? seal_open(derived, BINDING, buffer_view(&sealed)) : NULL;
    if (!plain)
        return NULL;
    struct slice token = secret_expose(plain);
    buffer_append(issuer, slice_cut(&token, ' '));
    return secret_new(token);
}
