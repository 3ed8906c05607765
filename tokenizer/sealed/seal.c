/* Seals secrets: one that an operator gives, or a token that an endpoint has just issued. */
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/crypto/hmac.h"
#include "tokenizer/sealed/internal.h"

enum {
    /* Sealed and in base64, this still fits a request's head. */
    JSON_MAX = 32 * 1024,
    /* So that the client asks again before the token lapses. */
    MARGIN_S = 60,
};

/* The header and its format are pinned, so that the client cannot choose them. */
static void write_token(struct json_writer *json, const struct secret *value,
                        const struct sealed_token *token)
{
    json_open(json, NULL, '{');
    json_open(json, "inject_processor", '{');
    json_slice(json, "token", secret_expose(value));
    json_string(json, "dst", token->header ? token->header : "Authorization");
    json_string(json, "fmt", token->format ? token->format : "Bearer %s");
    json_close(json, '}');
    json_open(json, "allowed_hosts", '[');
    for (size_t i = 0; i < token->hosts->count; i++)
        json_string(json, NULL, token->hosts->items[i]);
    json_close(json, ']');
    json_open(json, token->password.length ? "bearer_auth" : "no_auth", '{');
    if (token->password.length) {
        SCOPED(buffer_release) struct buffer digest = BUFFER_UP_TO(HASH_SIZE_MAX);
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(2 * (size_t)HASH_SIZE_MAX);
        hash_append(&digest, HASH_SHA256, token->password);
        base64_encode(&text, buffer_view(&digest));
        json_slice(json, "digest", buffer_view(&text));
    }
    json_close(json, '}');
    json_close(json, '}');
}

bool sealed_make(const struct seal_key *key, const struct sealed_policy *policy,
                 const struct secret *value, const struct sealed_token *token, struct buffer *out,
                 const char **warning, struct error *error)
{
    SCOPED(buffer_release) struct buffer json = BUFFER_UP_TO(JSON_MAX);
    if (token)
        write_token(&(struct json_writer){.out = &json}, value, token);
    else
        buffer_append(&json, secret_expose(value));
    if (json.failed)
        return error_set(error, "the secret is longer than 32 KiB as JSON");
    if (!sealed_check(policy, buffer_view(&json), warning, error))
        return error_prefix(error, "the secret cannot be sealed");
    return box_seal(out, key, buffer_view(&json)) ||
           error_set(error, "the seal key is not a usable one");
}

bool sealed_may_mint(const struct sealed *sealed)
{
    return sealed->mint.kind != MINT_NEVER;
}

static void copy_member(struct json_writer *json, const struct sealed_mint *mint, const char *name)
{
    struct slice value = parser_member(mint->json, name);
    if (value.length)
        buffer_append(json_value(json, name), value);
}

/* The token is for the same clients and hosts as its grant. GitHub's is for its issuer alone. */
static void write_issued(struct json_writer *json, const struct sealed_mint *mint,
                         const struct token_answer *issued)
{
    json_open(json, NULL, '{');
    copy_member(json, mint, "bearer_auth");
    copy_member(json, mint, "no_auth");
    if (mint->kind == MINT_GITHUB) {
        json_open(json, "allowed_hosts", '[');
        json_slice(json, NULL, mint->issuer);
        json_close(json, ']');
    } else {
        copy_member(json, mint, "allowed_hosts");
        copy_member(json, mint, "allowed_host_pattern");
    }
    if (mint->kind == MINT_PERHAPS) {
        json_open(json, "oauth2_processor", '{');
        json_open(json, "token", '{');
        json_slice(json, "access_token", secret_expose(issued->token));
        json_slice(
            json, "refresh_token",
            secret_expose(issued->refresh_token ? issued->refresh_token : mint->refresh_token));
        json_close(json, '}');
    } else {
        json_open(json, "inject_processor", '{');
        json_slice(json, "token", secret_expose(issued->token));
        if (mint->kind == MINT_GITHUB)
            json_string(json, "fmt", "token %s");
    }
    json_close(json, '}');
    json_close(json, '}');
}

static bool speaks_of_tokens(struct slice answer)
{
    return slice_contains(answer, SLICE("access_token")) ||
           slice_contains(answer, SLICE("refresh_token"));
}

/*
 * An endpoint may echo another secret as its token. Sealed, that secret would get past its mask,
 * and the client could send it to the hosts of this one.
 */
static bool may_seal(const struct secret *token, const struct secret *own,
                     const struct scan_rules *guarded)
{
    return !token || secret_equal(token, own) ||
           scan_text(guarded, secret_expose(token)) == SCAN_CLEAN;
}

enum resealing sealed_reseal(const struct sealed *sealed, const struct seal_key *key,
                             const struct scan_rules *guarded, struct slice answer, int64_t now_ms,
                             struct buffer *out)
{
    const struct sealed_mint *mint = &sealed->mint;
    const struct kind *kind = mint->kind == MINT_GITHUB ? &github_app_kind : &oauth2_kind;
    SCOPED(token_answer_release) struct token_answer issued = {0};
    struct error ignored;
    if (!credential_token_parse(&issued, kind, 200, answer, now_ms, &ignored))
        return mint->kind == MINT_PERHAPS && !speaks_of_tokens(answer) ? RESEAL_NOTHING
                                                                       : RESEAL_FAILED;
    if (!may_seal(issued.token, mint->access_token, guarded) ||
        !may_seal(issued.refresh_token, mint->refresh_token, guarded))
        return RESEAL_FAILED;

    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(SEALED_TEXT_MAX);
    SCOPED(buffer_release) struct buffer box = BUFFER_UP_TO(2 * (size_t)SEALED_TEXT_MAX);
    write_issued(&(struct json_writer){.out = &plain}, mint, &issued);
    if (plain.failed || !box_seal(&box, key, buffer_view(&plain)))
        return RESEAL_FAILED;

    uint64_t lifetime_s = (uint64_t)issued.lifetime_ms / 1000;
    struct json_writer json = {.out = out};
    json_open(&json, NULL, '{');
    json_slice(&json, "sealed_token", buffer_view(&box));
    json_number(&json, "expires_in", lifetime_s > MARGIN_S ? lifetime_s - MARGIN_S : lifetime_s);
    json_string(&json, "token_type", "sealed");
    json_close(&json, '}');
    return out->failed ? RESEAL_FAILED : RESEALED;
}
