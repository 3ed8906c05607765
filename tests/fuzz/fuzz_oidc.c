/* Workloads' tokens, which anyone can send, and the documents that issuers serve. */
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/oidc/discovery.h"
#include "proxy/oidc/verifier.h"
#include "tests/fuzz/support/fuzz.h"
#include "tokenizer/base/encode.h"

/* The seeds have these too. */
#define ISSUER "https://issuer.test"
#define NOW_S 1800000000
#define HEADER "{\"alg\":\"ES256\",\"kid\":\"a\"}"
#define PAYLOAD "{\"iss\":\"" ISSUER "\",\"aud\":\"proxy\",\"sub\":\"job\",\"exp\":2e9}"

enum {
    P256_SIZE = 32
};

/* It is made at each start, so no input can hold a signature of its own by it. */
static EVP_PKEY *issuers_key(void)
{
    static EVP_PKEY *key;
    if (!key)
        key = EVP_EC_gen("P-256");
    REQUIRE(key);
    return key;
}

static void append_number(struct buffer *out, const BIGNUM *number)
{
    char bytes[P256_SIZE];
    REQUIRE(BN_bn2binpad(number, (unsigned char *)bytes, sizeof bytes) == sizeof bytes);
    buffer_append(out, (struct slice){bytes, sizeof bytes});
}

static struct slice issuers_keys(void)
{
    static struct buffer set = {.limit = JWKS_REDUCED_MAX};
    if (buffer_length(&set))
        return buffer_view(&set);
    buffer_append_text(&set, "{\"keys\":[{\"kid\":\"a\",\"kty\":\"EC\",\"crv\":\"P-256");
    for (size_t i = 0; i < 2; i++) {
        BIGNUM *number = NULL;
        FUZZ_TEXT(bytes);
        REQUIRE(EVP_PKEY_get_bn_param(issuers_key(), i ? "qy" : "qx", &number));
        append_number(&bytes, number);
        BN_free(number);
        buffer_printf(&set, "\",\"%c\":\"", i ? 'y' : 'x');
        base64url_encode(&set, buffer_view(&bytes));
    }
    buffer_append_text(&set, "\"}]}");
    return buffer_view(&set);
}

static void append_token(struct buffer *out, struct slice header, struct slice payload)
{
    base64url_encode(out, header);
    buffer_append_byte(out, '.');
    base64url_encode(out, payload);
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned char der[4 * P256_SIZE];
    size_t size = sizeof der;
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(issuers_key(), NULL);
    REQUIRE(EVP_Digest(buffer_bytes(out), buffer_length(out), digest, NULL, EVP_sha256(), NULL));
    REQUIRE(EVP_PKEY_sign_init(context) == 1 &&
            EVP_PKEY_sign(context, der, &size, digest, P256_SIZE) == 1);
    EVP_PKEY_CTX_free(context);
    ECDSA_SIG *pair = d2i_ECDSA_SIG(NULL, &(const unsigned char *){der}, (long)size);
    FUZZ_TEXT(raw);
    append_number(&raw, ECDSA_SIG_get0_r(pair));
    append_number(&raw, ECDSA_SIG_get0_s(pair));
    ECDSA_SIG_free(pair);
    buffer_append_byte(out, '.');
    base64url_encode(out, buffer_view(&raw));
}

static int answer_at_once(void *context, const struct identity_record *identity,
                          struct error *error)
{
    (void)error;
    int ends[2];
    REQUIRE(text_equal(identity->issuer, ISSUER) && pipe(ends) == 0);
    REQUIRE(file_write(ends[1], slice_take(*(struct slice *)context, JWKS_REDUCED_MAX)));
    close(ends[1]);
    return ends[0];
}

/* `answer` is that of the process that fetches keys. `subject` may be NULL. */
static bool is_trusted(struct slice token, struct slice answer, char *claim, struct buffer *subject)
{
    struct identity_record identity = {{.name = "ci"}, ISSUER, "proxy", .claims = {&claim, 1}};
    const struct identity_records all = {.items = &identity, .count = 1};
    SCOPED(oidc_verifier_free)
    struct oidc_verifier *verifier = oidc_verifier_new(answer_at_once, &answer);
    struct oidc_verdict verdict;
    struct error error = {0};
    enum oidc_outcome outcome = OIDC_PENDING;
    for (int i = 0; outcome == OIDC_PENDING; i++) {
        REQUIRE(i < 2);
        outcome = oidc_verify(verifier, &all, token, NOW_S * INT64_C(1000), &verdict, &error);
    }
    REQUIRE(!verdict.identity == (outcome != OIDC_TRUSTED));
    REQUIRE(verdict.identity || (error.text[0] && !strpbrk(error.text, "\r\n\033")));
    if (subject)
        buffer_append_text(subject, verdict.subject);
    return verdict.identity;
}

static void unsigned_token(struct slice input)
{
    REQUIRE(!is_trusted(input, issuers_keys(), "sub=*", NULL));
}

static const char *text_of(const cJSON *object, const char *key)
{
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, key));
}

/* What was trusted is so to another parser too. */
static void require_sound(struct slice header, struct slice payload, struct buffer *subject)
{
    SCOPED(json_free) cJSON *fields = cJSON_ParseWithLength(header.data, header.length);
    SCOPED(json_free) cJSON *claims = cJSON_ParseWithLength(payload.data, payload.length);
    REQUIRE(buffer_length(subject) && text_is_printable(buffer_view(subject)));
    /* cJSON refuses very long numbers, and half of a surrogate pair in any string. */
    if (!fields || !claims)
        return;
    REQUIRE(text_equal(text_of(fields, "alg"), "ES256") &&
            !cJSON_GetObjectItemCaseSensitive(fields, "crit"));
    REQUIRE(text_equal(text_of(claims, "iss"), ISSUER) &&
            text_equal(text_of(claims, "sub"), buffer_string(subject)));
    REQUIRE(cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(claims, "exp")) >
            NOW_S - OIDC_LEEWAY_S);
    const cJSON *audience = cJSON_GetObjectItemCaseSensitive(claims, "aud");
    bool is_for_us = text_equal(cJSON_GetStringValue(audience), "proxy");
    for (const cJSON *item = cJSON_IsArray(audience) ? audience->child : NULL; item;
         item = item->next)
        is_for_us |= text_equal(cJSON_GetStringValue(item), "proxy");
    REQUIRE(is_for_us);
}

/* Lines of the claim that the identity wants and the header, and then the payload. */
static void signed_token(struct slice input)
{
    char claim[IDENTITY_TEXT_MAX + 1];
    if (!slice_to_string(slice_cut(&input, '\n'), claim, sizeof claim) ||
        !text_is_printable(slice_of(claim)))
        return;
    struct slice header = slice_cut(&input, '\n');
    FUZZ_TEXT(token);
    FUZZ_TEXT(subject);
    append_token(&token, header, input);
    if (!is_trusted(buffer_view(&token), issuers_keys(), claim, &subject))
        return;
    require_sound(header, input, &subject);
    uint32_t choice = slice_hash(input);
    buffer_bytes(&token)[choice / 8 % buffer_length(&token)] ^= (char)(1 << choice % 8);
    REQUIRE(!is_trusted(buffer_view(&token), issuers_keys(), claim, NULL));
}

static void key_set(struct slice input)
{
    static struct buffer token = {.limit = OIDC_TOKEN_MAX};
    if (!buffer_length(&token)) {
        append_token(&token, SLICE(HEADER), SLICE(PAYLOAD));
        REQUIRE(is_trusted(buffer_view(&token), issuers_keys(), "sub=job", NULL));
    }
    REQUIRE(!is_trusted(buffer_view(&token), input, "sub=job", NULL));

    FUZZ_TEXT(once);
    FUZZ_TEXT(twice);
    struct error error;
    if (!jwks_reduce(input, &once, &error))
        return;
    SUCCEED(jwks_reduce(buffer_view(&once), &twice, &error), &error);
    REQUIRE_SAME(&once, &twice);
}

static void discovery(struct slice input)
{
    char url[DISCOVERY_URL_SIZE];
    struct error error;
    if (discovery_read(input, SLICE(ISSUER), url, &error))
        REQUIRE(slice_starts_with_nocase(slice_of(url), SLICE("https://")) &&
                text_is_visible(slice_of(url)));
    else
        REQUIRE(text_is_printable(slice_of(error.text)));
}

const struct fuzz_parser fuzz_parsers[] = {
    {'t', unsigned_token}, {'s', signed_token}, {'k', key_set}, {'d', discovery}, {0}};
