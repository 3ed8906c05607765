/* Opens the secrets of a request, checks who sends them and where to, applies them, and seals. */
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdlib.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/crypto/hmac.h"
#include "tokenizer/sealed/internal.h"
#include "tokenizer/swap/slot.h"

enum {
    ID_BYTES = 4,
    /* Sealed and in base64, this still fits a request's head. */
    JSON_MAX = 32 * 1024,
    /* So that the client asks again before the token lapses. */
    MARGIN_S = 60,
    REWRITTEN_MAX = 2 * 1024 * 1024, /* twice the longest body that the policy lets a secret into */
};

/* All but the first two need Fly's platform, or its library of macaroons. */
static const char *const auth_types[] = {"no_auth", "bearer_auth", "macaroon_auth",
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
    slot_decode_parameter(&decoded, password);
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

static void check_bearer(struct sealed_parser *parser, struct slice settings)
{
    const struct secret *digest = parser_bytes(parser, settings, "digest");
    const struct sealed_use *request = parser->request;
    if (!digest || secret_length(digest) != SHA256_DIGEST_LENGTH)
        parser_fail(parser, SEALED_INVALID, "digest is not a SHA-256 in base64");
    else if (request && !offers_token(request->head, secret_expose(digest)) &&
             !offers_token(request->connect, secret_expose(digest)))
        parser_fail(parser, SEALED_UNAUTHENTICATED,
                    "Proxy-Authorization does not hold the token that it asks for");
}

static void check_auth(struct sealed_parser *parser)
{
    size_t count = 0;
    size_t found = 0;
    for (size_t i = 0; i < COUNT_OF(auth_types); i++) {
        if (parser_container(parser, parser->json, auth_types[i], '{').length) {
            found = i;
            count++;
        }
    }
    if (count != 1)
        parser_fail(parser, SEALED_INVALID,
                    "it needs exactly one authoriser: bearer_auth or no_auth");
    else if (found == BEARER_AUTH)
        check_bearer(parser, parser_member(parser->json, auth_types[found]));
    else if (found != NO_AUTH)
        parser_fail(parser, SEALED_UNAUTHENTICATED,
                    "its authoriser, %s, is not supported; use bearer_auth or no_auth",
                    auth_types[found]);
}

static void check_hosts(struct sealed_parser *parser)
{
    struct slice list = parser_container(parser, parser->json, "allowed_hosts", '[');
    struct slice pattern = parser_text(parser, parser->json, "allowed_host_pattern");
    if (!list.length && !pattern.length) {
        parser->sealed->lacks_hosts = true;
        parser->warning = "it has no allowed_hosts, so it goes to any host that a rule allows";
    }
    const struct destination *destination = parser->request ? parser->request->destination : NULL;
    bool listed = !list.length;
    for (struct slice item; json_next_element(&list, &item);) {
        struct slice host = parser_unquote(parser, item, "each of allowed_hosts");
        enum sealed_match match = parser->policy->match_host(host, destination);
        /* Such an entry matches nothing. What was sealed with one still serves the others. */
        if (match == SEALED_MALFORMED && !parser->request)
            parser_fail(parser, SEALED_INVALID,
                        "allowed_hosts takes HOST or HOST:PORT, with no scheme or wildcard");
        listed |= match == SEALED_MATCHES;
    }
    bool matched = true;
    if (pattern.length) {
        enum sealed_match match = parser->policy->match_pattern(pattern, destination);
        if (match == SEALED_MALFORMED)
            parser_fail(parser, SEALED_INVALID,
                        "allowed_host_pattern is not a regular expression of up to 4 KiB");
        if (!slice_starts_with(pattern, SLICE("^")) || !slice_ends_with(pattern, SLICE("$")))
            parser->warning =
                "allowed_host_pattern matches anywhere in a name; put it between ^ and $";
        matched = match == SEALED_MATCHES;
    }
    if (parser->request && !(listed && matched))
        parser_fail(parser, SEALED_MISDIRECTED, "it is not meant for this host");
}

static bool is_object(struct slice text)
{
    return slice_starts_with(parser_find(text, ""), SLICE("{"));
}

/* The checks come in this order so that no error tells of a secret that the client may not use. */
static void read_secret(struct sealed_parser *parser, struct slice id)
{
    const struct sealed_use *request = parser->request;
    if (!is_object(parser->json))
        parser_fail(parser, SEALED_INVALID, "it is not a JSON object");
    if (!parser->error->fault)
        check_auth(parser);
    if (!parser->error->fault)
        check_hosts(parser);
    if (!parser->error->fault && !(request && slice_equal(request->head->method, SLICE("CONNECT"))))
        processors_read(parser, id);
}

/* The field is a box in base64, and perhaps a semicolon and the client's parameters. */
static void open_field(struct sealed_parser parser, const struct open_key *key, struct slice value)
{
    struct slice box = slice_trim(slice_cut(&value, ';'));
    parser.parameters = slice_trim(value);
    if (!box.length || (parser.parameters.length && !is_object(parser.parameters))) {
        parser_fail(
            &parser, SEALED_BAD_REQUEST,
            "Proxy-Tokenizer takes it in base64, then perhaps a semicolon and a JSON object");
        return;
    }
    SCOPED(buffer_release) struct buffer json = BUFFER_UP_TO(SEALED_TEXT_MAX);
    const char *fault = box_open(&json, key, box);
    if (fault) {
        parser_fail(&parser, SEALED_INVALID, "%s", fault);
        return;
    }
    SCOPED(buffer_release) struct buffer digest = BUFFER_UP_TO(HASH_SIZE_MAX);
    SCOPED(buffer_release) struct buffer id = BUFFER_UP_TO(2 * (size_t)ID_BYTES);
    hash_append(&digest, HASH_SHA256, box);
    hex_encode(&id, slice_take(buffer_view(&digest), ID_BYTES));
    parser.json = parser_keep_text(&parser, &json);
    read_secret(&parser, buffer_view(&id));
}

struct sealed *sealed_open(const struct open_key *key, const struct sealed_policy *policy,
                           const struct sealed_use *request, struct sealed_error *error)
{
    *error = (struct sealed_error){0};
    struct sealed_parser parser = {calloc(1, sizeof(struct sealed)), policy, request,
                                   .error = error};
    if (!parser.sealed)
        parser_fail(&parser, SEALED_NO_MEMORY, "there is no memory to read it");
    const struct http_head *const heads[] = {request->connect, request->head};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        for (size_t j = 0; heads[i] && j < heads[i]->field_count && !error->fault; j++) {
            if (!slice_equal_nocase(heads[i]->fields[j].name, SEALED_HEADER))
                continue;
            if (++count > SEALED_STEPS_MAX)
                parser_fail(&parser, SEALED_BAD_REQUEST, "a request can have at most %d",
                            SEALED_STEPS_MAX);
            else
                open_field(parser, key, heads[i]->fields[j].value);
        }
    }
    if (error->fault)
        sealed_free(&parser.sealed);
    return parser.sealed;
}

void sealed_free(struct sealed **sealed)
{
    struct sealed *self = *sealed;
    if (!self)
        return;
    for (size_t i = 0; i < self->kept_count; i++)
        secret_free(&self->kept[i]);
    free(self->kept);
    free(self);
    *sealed = NULL;
}

size_t sealed_effects(const struct sealed *sealed,
                      struct sealed_effect effects[static SEALED_STEPS_MAX])
{
    for (size_t i = 0; i < sealed->step_count; i++) {
        const struct sealed_step *step = &sealed->steps[i];
        effects[i] = (struct sealed_effect){step->name, step->value, step->body_use,
                                            step->signs_for_aws ? &step->aws.claim : NULL};
    }
    return sealed->step_count;
}

bool sealed_lacks_hosts(const struct sealed *sealed)
{
    return sealed->lacks_hosts;
}

struct slice sealed_target(const struct sealed *sealed)
{
    return sealed->mint.target;
}

bool sealed_watch(const struct sealed *sealed, struct watch *watch)
{
    struct matcher_entry entries[2 * SEALED_STEPS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < sealed->step_count; i++) {
        const struct sealed_step *step = &sealed->steps[i];
        entries[count++] = (struct matcher_entry){.name = step->name, .value = step->value};
        if (step->spare)
            entries[count++] = (struct matcher_entry){.name = step->name, .value = step->spare};
    }
    return !count || watch_add(watch, entries, count, MATCHER_SHARED);
}

static void adopt_body(struct signing *signing, struct buffer *body, struct buffer *new_body)
{
    buffer_release(body);
    *body = *new_body;
    *new_body = BUFFER_UP_TO(0);
    signing->body = buffer_view(body);
    signing->body_is_whole = true;
    if (signing->body.length || http_method_takes_content(signing->head->method))
        signing->head->body = HTTP_BODY_SIZED;
    signing->head->length = signing->body.length;
}

bool sealed_apply(const struct sealed *sealed, struct signing *signing, struct buffer *body,
                  struct error *error)
{
    http_remove(signing->head, SEALED_HEADER);
    /* The client spoke plain HTTP, but the request goes on over TLS, and so not to port 80. */
    struct field *host = http_find(signing->head, SLICE("Host"));
    if (host && slice_ends_with(host->value, SLICE(":80")))
        host->value.length -= SLICE(":80").length;

    const struct slice clients_body = signing->body;
    for (size_t i = 0; i < sealed->step_count; i++) {
        const struct sealed_step *step = &sealed->steps[i];
        SCOPED(buffer_release) struct buffer new_body = BUFFER_UP_TO(REWRITTEN_MAX);
        signing->secret_name = step->name;
        if (step->body_use == SEALED_BODY_FILLED)
            processors_fill(sealed->steps, i + 1, clients_body, &new_body);
        if ((step->apply && !step->apply(step, signing, &new_body)) || new_body.failed)
            return error_set(error, "the request would grow too large with it");
        if (step->body_use == SEALED_BODY_FILLED || step->body_use == SEALED_BODY_REPLACED)
            adopt_body(signing, body, &new_body);
    }
    return true;
}

/* Sealing what an operator gives, or a token that an endpoint has just issued */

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
    SCOPED(sealed_free) struct sealed *sealed = calloc(1, sizeof *sealed);
    if (!sealed)
        return error_no_memory(error);
    struct sealed_error problem = {0};
    struct sealed_parser parser = {sealed, policy, .json = buffer_view(&json), .error = &problem};
    read_secret(&parser, SLICE(""));
    *warning = parser.warning;
    if (problem.fault)
        return error_set(error, "the secret cannot be sealed: %s", problem.error.text);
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
    if (!credential_token_parse(&issued, kind, 200, answer, now_ms, ERROR_IGNORED)) {
        bool names_token = slice_contains(answer, SLICE("access_token")) ||
                           slice_contains(answer, SLICE("refresh_token"));
        return mint->kind == MINT_PERHAPS && !names_token ? RESEAL_NOTHING : RESEAL_FAILED;
    }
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
