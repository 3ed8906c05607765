#include "proxy/oidc/token.h"

#include <math.h>
#include <stdlib.h>

#include "proxy/base/text.h"
#include "tokenizer/base/ascii.h"

const char *oidc_algorithm_name(enum oidc_algorithm algorithm)
{
    return algorithm == OIDC_RS256 ? "RS256" : "ES256";
}

static bool read_part(struct slice text, const char *name, struct buffer *json,
                      struct slice *object, struct error *error)
{
    if (!jose_decode(json, text))
        return error_set(error, "the token's %s is not in base64url", name);
    return jose_object_read(buffer_view(json), object, error) ||
           error_prefix(error, "the token's %s", name);
}

/* `jku`, `jwk`, `x5u` and `x5c` are never read: a token has no say in where keys come from. */
static bool read_header(struct slice header, struct oidc_token *token, struct error *error)
{
    struct slice algorithm = jose_member(header, SLICE("alg"));
    token->algorithm = jose_is(algorithm, SLICE("ES256")) ? OIDC_ES256 : OIDC_RS256;
    if (!jose_is(algorithm, slice_of(oidc_algorithm_name(token->algorithm))))
        return error_set(error, "the token's algorithm is neither RS256 nor ES256");
    /* No extension is understood here: RFC 7515 section 4.1.11. */
    if (jose_member(header, SLICE("crit")).length)
        return error_set(error, "the token's header has \"crit\"");
    struct slice key_id = jose_member(header, SLICE("kid"));
    return !key_id.length || jose_string(key_id, token->key_id, sizeof token->key_id) ||
           error_set(error, "the token's \"kid\" is not a string of at most %d bytes",
                     OIDC_KEY_ID_MAX);
}

bool oidc_token_parse(struct slice text, struct oidc_token *token, struct error *error)
{
    *token = (struct oidc_token){.signature = BUFFER_UP_TO(OIDC_TOKEN_MAX),
                                 .payload = BUFFER_UP_TO(OIDC_TOKEN_MAX)};
    if (text.length > OIDC_TOKEN_MAX)
        return error_set(error, "the token is longer than %d bytes", OIDC_TOKEN_MAX);
    struct slice signature = text;
    struct slice header = slice_cut(&signature, '.');
    struct slice payload = slice_cut(&signature, '.');
    token->signed_text = slice_take(text, header.length + 1 + payload.length);
    if (token->signed_text.length == text.length || slice_contains(signature, SLICE(".")))
        return error_set(error, "the token is not a JWT: three parts, with dots between them");

    SCOPED(buffer_release) struct buffer json = BUFFER_UP_TO(OIDC_TOKEN_MAX);
    struct slice fields = {0};
    return read_part(header, "header", &json, &fields, error) &&
           read_header(fields, token, error) &&
           read_part(payload, "payload", &token->payload, &token->claims, error) &&
           (jose_decode(&token->signature, signature) ||
            error_set(error, "the token's signature is not in base64url"));
}

void oidc_token_release(struct oidc_token *token)
{
    buffer_release(&token->signature);
    buffer_release(&token->payload);
}

/* How far after now a time lies. It may have a fraction or an exponent: RFC 7519 section 2. */
static bool read_time(struct slice value, int64_t now_ms, double *ahead_s)
{
    if (!value.length || !(ascii_is_digit(value.data[0]) || value.data[0] == '-'))
        return false;
    SCOPED(buffer_release) struct buffer number = BUFFER_UP_TO(value.length + 1);
    buffer_append(&number, value);
    *ahead_s = strtod(buffer_string(&number), NULL) - (double)now_ms / 1000;
    return !number.failed && isfinite(*ahead_s);
}

static bool check_end(struct slice claims, int64_t now_ms, struct error *error)
{
    double ahead_s = 0;
    if (!read_time(jose_member(claims, SLICE("exp")), now_ms, &ahead_s))
        return error_set(error, "the token has no \"exp\" that is a time");
    return ahead_s > -OIDC_LEEWAY_S || error_set(error, "the token expired %.9g s ago", -ahead_s);
}

static bool check_start(struct slice claims, const char *name, int64_t now_ms, struct error *error)
{
    struct slice value = jose_member(claims, slice_of(name));
    double ahead_s = 0;
    if (value.length && !read_time(value, now_ms, &ahead_s))
        return error_set(error, "the token's \"%s\" is not a time", name);
    return ahead_s <= OIDC_LEEWAY_S ||
           error_set(error, "the token is not valid yet: its \"%s\" is %.9g s ahead", name,
                     ahead_s);
}

bool oidc_token_check(const struct oidc_token *token, int64_t now_ms,
                      char subject[static OIDC_SUBJECT_MAX + 1], struct error *error)
{
    if (!check_end(token->claims, now_ms, error) ||
        !check_start(token->claims, "nbf", now_ms, error) ||
        !check_start(token->claims, "iat", now_ms, error))
        return false;
    return (jose_string(jose_member(token->claims, SLICE("sub")), subject, OIDC_SUBJECT_MAX + 1) &&
            subject[0] && text_is_printable(slice_of(subject))) ||
           error_set(error, "the token has no \"sub\" of 1 to %d bytes of printable text",
                     OIDC_SUBJECT_MAX);
}
