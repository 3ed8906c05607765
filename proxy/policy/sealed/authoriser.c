/* Who may use a sealed secret. */
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "proxy/policy/sealed/opened.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/hmac.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/swap/slot.h"

/* All but the first two need Fly's platform, or its library of macaroons. */
static const char *const authorisers[] = {"no_auth", "bearer_auth", "macaroon_auth",
                                          "flyio_macaroon_auth", "fly_src_auth"};
enum {
    NO_AUTH,
    BEARER_AUTH
};

static bool has_digest(struct slice token, struct slice digest)
{
    SCOPED(buffer_release) struct buffer own = BUFFER_UP_TO(HASH_SIZE_MAX);
    hash_append(&own, HASH_SHA256, token);
    return !own.failed && CRYPTO_memcmp(buffer_bytes(&own), digest.data, digest.length) == 0;
}

/* Some clients decode the password in a proxy's URL, and some do not. */
static bool password_has_digest(struct slice value, struct slice digest)
{
    SCOPED(buffer_release) struct buffer pair = BUFFER_UP_TO(value.length);
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(value.length);
    if (!slot_decode_basic(value, &pair))
        return false;
    struct slice password = buffer_view(&pair);
    slice_cut(&password, ':');
    for (struct slice rest = password; rest.length;) {
        size_t plus = slice_find_byte(rest, '+');
        percent_decode(&decoded, slice_take(rest, plus));
        buffer_append_text(&decoded, plus < rest.length ? " " : "");
        rest = slice_drop(rest, plus + 1);
    }
    return has_digest(password, digest) ||
           (!decoded.failed && has_digest(buffer_view(&decoded), digest));
}

static bool offers_token(const struct http_head *head, struct slice digest)
{
    for (size_t i = 0; head && i < head->field_count; i++) {
        if (!slice_equal_nocase(head->fields[i].name, SLICE("Proxy-Authorization")))
            continue;
        struct slice token = head->fields[i].value;
        struct slice scheme = slice_cut(&token, ' ');
        bool is_bare = slice_equal_nocase(scheme, SLICE("Bearer")) ||
                       slice_equal_nocase(scheme, SLICE("FlyV1"));
        if (is_bare ? has_digest(token, digest)
                    : password_has_digest(head->fields[i].value, digest))
            return true;
    }
    return false;
}

static void check_bearer(struct reading *reading, struct slice settings)
{
    const struct secret *digest = reading_bytes(reading, settings, "digest");
    const struct sealed_request *request = reading->request;
    if (!digest || secret_length(digest) != SHA256_DIGEST_LENGTH)
        reading_fail(reading, REASON_SEALED_INVALID, "digest is not a SHA-256 in base64");
    else if (request && !offers_token(request->head, secret_expose(digest)) &&
             !offers_token(request->connect, secret_expose(digest)))
        reading_fail(reading, REASON_UNAUTHENTICATED,
                     "Proxy-Authorization does not hold the token that it asks for");
}

void authoriser_check(struct reading *reading)
{
    size_t count = 0;
    size_t found = 0;
    for (size_t i = 0; i < COUNT_OF(authorisers); i++) {
        if (reading_container(reading, reading->json, authorisers[i], '{').length) {
            found = i;
            count++;
        }
    }
    if (count != 1)
        reading_fail(reading, REASON_SEALED_INVALID,
                     "it needs exactly one authoriser: bearer_auth or no_auth");
    else if (found == BEARER_AUTH)
        check_bearer(reading, json_member(reading->json, authorisers[found]));
    else if (found != NO_AUTH)
        reading_fail(reading, REASON_UNAUTHENTICATED,
                     "its authoriser, %s, is not supported; use bearer_auth or no_auth",
                     authorisers[found]);
}
