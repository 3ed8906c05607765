/* Seals a token that an endpoint has issued, for the same users and hosts as the grant. */
#include "proxy/policy/kind/minter.h"
#include "proxy/policy/sealed/opened.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/secret_private.h"

enum {
    /* So that the client asks again before the token lapses. */
    MARGIN_S = 60
};

bool sealed_may_mint(const struct sealed *sealed)
{
    return sealed->mint.kind != MINT_NEVER;
}

static void copy_member(struct buffer *json, const struct mint *mint, const char *name)
{
    struct slice value = json_member(mint->json, name);
    if (value.length)
        buffer_printf(json, "\"%s\":%.*s,", name, SLICE_ARGS(value));
}

static void append_limits(struct buffer *json, const struct mint *mint)
{
    copy_member(json, mint, "bearer_auth");
    copy_member(json, mint, "no_auth");
    if (mint->kind != MINT_GITHUB) {
        copy_member(json, mint, "allowed_hosts");
        copy_member(json, mint, "allowed_host_pattern");
        return;
    }
    char issuer[AUTHORITY_TEXT_SIZE];
    hosts_format(mint->issuer, issuer);
    buffer_printf(json, "\"allowed_hosts\":[\"%s\"],", issuer);
}

static void append_processor(struct buffer *json, const struct mint *mint,
                             const struct token_answer *answer)
{
    if (mint->kind != MINT_PERHAPS) {
        buffer_append_text(json, "\"inject_processor\":{\"token\":");
        json_append_string(json, secret_expose(answer->token));
        buffer_append_text(json, mint->kind == MINT_GITHUB ? ",\"fmt\":\"token %s\"}" : "}");
        return;
    }
    buffer_append_text(json, "\"oauth2_processor\":{\"token\":{\"access_token\":");
    json_append_string(json, secret_expose(answer->token));
    buffer_append_text(json, ",\"refresh_token\":");
    json_append_string(
        json, secret_expose(answer->refresh_token ? answer->refresh_token : mint->refresh_token));
    buffer_append_text(json, "}}");
}

static bool speaks_of_tokens(struct slice answer)
{
    return slice_contains(answer, SLICE("access_token")) ||
           slice_contains(answer, SLICE("refresh_token"));
}

/* An echo of another secret must not get past its mask, and be sealed for other hosts. */
static bool may_seal(const struct secret *token, const struct secret *own,
                     const struct scan_rules *guarded)
{
    return !token || (own && secret_equal(token, own)) ||
           scan_text(guarded, secret_expose(token)) == SCAN_CLEAN;
}

enum resealing sealed_reseal(const struct sealed *sealed, const struct seal_key *key,
                             const struct scan_rules *guarded, struct slice answer, int64_t now_ms,
                             struct buffer *out)
{
    const struct mint *mint = &sealed->mint;
    const struct minter minter = {.token_member =
                                      mint->kind == MINT_GITHUB ? "token" : "access_token"};
    SCOPED(token_answer_release) struct token_answer issued = {0};
    struct error ignored;
    if (!token_answer_read(&issued, &minter, 200, answer, now_ms, &ignored))
        return mint->kind == MINT_PERHAPS && !speaks_of_tokens(answer) ? RESEAL_NOTHING
                                                                       : RESEAL_FAILED;
    if (!may_seal(issued.token, mint->access_token, guarded) ||
        !may_seal(issued.refresh_token, mint->refresh_token, guarded))
        return RESEAL_FAILED;

    SCOPED(buffer_release) struct buffer json = BUFFER_UP_TO(SEALED_TEXT_MAX);
    buffer_append_byte(&json, '{');
    append_limits(&json, mint);
    append_processor(&json, mint, &issued);
    buffer_append_byte(&json, '}');

    uint64_t lifetime_s = (uint64_t)issued.lifetime_ms / 1000;
    buffer_append_text(out, "{\"sealed_token\":\"");
    if (json.failed || !box_seal(out, key, buffer_view(&json)))
        return RESEAL_FAILED;
    buffer_append_text(out, "\",\"expires_in\":");
    buffer_append_number(out, lifetime_s > MARGIN_S ? lifetime_s - MARGIN_S : lifetime_s);
    buffer_append_text(out, ",\"token_type\":\"sealed\"}");
    return out->failed ? RESEAL_FAILED : RESEALED;
}
