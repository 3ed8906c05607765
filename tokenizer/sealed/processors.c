/*
 * The processors. Each reads its settings and the client's parameters into a step, which is later
 * applied to the request. The table of them is at the end.
 */
#include <stdio.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/crypto/hmac.h"
#include "tokenizer/crypto/jwt.h"
#include "tokenizer/sealed/internal.h"
#include "tokenizer/swap/slot.h"

#define DEFAULT_HEADER SLICE("Authorization")
#define GOOGLE_URL SLICE("https://oauth2.googleapis.com/token")
#define INSTALLATION SLICE("{installation_id}")
#define GITHUB_URL SLICE("https://api.github.com/app/installations/{installation_id}/access_tokens")
#define FORM "application/x-www-form-urlencoded"

enum {
    ASSERTION_LIFETIME_S = 60 * 60,
    NESTING_MAX = 4,
};

static void set_mint(struct sealed_parser *parser, struct sealed_mint mint)
{
    if (parser->sealed->mint.kind)
        parser_fail(parser, SEALED_BAD_REQUEST, "a request can ask for only one new token");
    mint.json = parser->json;
    parser->sealed->mint = mint;
}

/* A token, or a message's HMAC, in a header or the body */

/* Headers whose names begin so route or frame a request, or change how it is read. */
static const char *const structural_headers[] = {
    "Host",   "Content-", "Transfer-Encoding", "Trailer", "Connection",     "Keep-Alive",
    "Proxy-", "Upgrade",  "HTTP2-Settings",    "Expect",  "Sec-WebSocket-", "Accept-Encoding",
    NULL,
};

/* Servers keep these, or send them back, so a client may not choose them. */
static const char *const public_headers[] = {
    "Accept",        "Access-Control-",
    "Cache-Control", "Forwarded",
    "From",          "Idempotency-",
    "If-",           "Origin",
    "Range",         "Referer",
    "User-Agent",    "Via",
    "X-Amz-Meta-",   "X-Goog-Meta-",
    "X-Ms-Meta-",    "X-Forwarded-",
    "X-Request-Id",  NULL,
};

static bool is_among(struct slice name, const char *const *starts)
{
    for (; *starts; starts++) {
        struct slice start = slice_of(*starts);
        if (slot_names_alike(slice_take(name, start.length), start))
            return true;
    }
    return false;
}

static bool has_control(struct slice text)
{
    return http_has_control(text) || slice_contains(text, SLICE("\t"));
}

/* `fmt` or `dst`. */
struct sealed_setting {
    const char *name, *list_name;
    bool (*equal)(struct slice a, struct slice b);
    struct slice otherwise;
};

/* The client's choice, else the sealed one, else the first that is allowed, else the default. */
static struct slice resolve(struct sealed_parser *parser, struct slice settings,
                            struct sealed_setting setting, bool *is_free)
{
    struct slice pinned = parser_text(parser, settings, setting.name);
    struct slice list = parser_container(parser, settings, setting.list_name, '[');
    struct slice chosen = parser_parameter(parser, setting.name);
    if (!chosen.data && pinned.length)
        chosen = pinned;
    *is_free = !pinned.length && !list.length;
    bool listed = !list.length;
    for (struct slice item; json_next_element(&list, &item);) {
        struct slice allowed = parser_unquote(parser, item, setting.list_name);
        chosen = chosen.data ? chosen : allowed;
        listed |= setting.equal(chosen, allowed);
    }
    if (!listed || (pinned.length && !setting.equal(chosen, pinned)))
        parser_fail(parser, SEALED_BAD_REQUEST, "it does not allow this %s", setting.name);
    return chosen.data ? chosen : setting.otherwise;
}

/* Reads `dst` and `fmt`. `verbs` are those that may follow the format's one percent sign. */
static void read_header(struct sealed_parser *parser, struct slice settings,
                        struct sealed_step *step, const char *verbs)
{
    bool is_free = false;
    struct sealed_setting setting = {"dst", "allowed_dst", slice_equal_nocase, DEFAULT_HEADER};
    struct slice name = step->header.name = resolve(parser, settings, setting, &is_free);
    if (!http_is_token(name) || slice_equal_nocase(name, SLICE("TE")) ||
        is_among(name, structural_headers) || parser->policy->is_override(name) ||
        (is_free && is_among(name, public_headers)))
        parser_fail(parser, SEALED_BAD_REQUEST, "dst is not a header that can carry a secret");

    struct slice bearer = verbs[0] == 's' ? SLICE("Bearer %s") : SLICE("Bearer %x");
    setting = (struct sealed_setting){"fmt", "allowed_fmt", slice_equal, bearer};
    struct slice rest = step->header.format = resolve(parser, settings, setting, &is_free);
    slice_cut(&rest, '%');
    if (!rest.length || !ascii_is_one_of(rest.data[0], verbs) || slice_contains(rest, SLICE("%")) ||
        has_control(step->header.format))
        parser_fail(parser, SEALED_BAD_REQUEST,
                    "fmt must be one line with %%%c, and no other percent sign", verbs[0]);
}

static bool set_header(const struct sealed_step *step, struct signing *signing,
                       struct slice content)
{
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(SEALED_TEXT_MAX);
    struct slice rest = slice_trim(step->header.format);
    buffer_append(&value, slice_cut(&rest, '%'));
    buffer_append(&value, content);
    buffer_append(&value, slice_drop(rest, 1));
    return signing_set_field(signing, step->header.name, &value);
}

static bool put_in_header(const struct sealed_step *step, struct signing *signing,
                          struct buffer *new_body)
{
    (void)new_body;
    return set_header(step, signing, secret_expose(step->value));
}

static void plan_header(struct sealed_parser *parser, struct sealed_step *step)
{
    step->apply = put_in_header;
    if (step->value && has_control(secret_expose(step->value)))
        parser_fail(parser, SEALED_INVALID,
                    "the token has a control character, and cannot go into a header");
}

static void read_inject(struct sealed_parser *parser, struct slice settings,
                        struct sealed_step *step)
{
    step->value = parser_secret(parser, settings, "token");
    read_header(parser, settings, step, "s");
    plan_header(parser, step);
}

static bool put_hmac(const struct sealed_step *step, struct signing *signing,
                     struct buffer *new_body)
{
    (void)new_body;
    SCOPED(buffer_release) struct buffer mac = BUFFER_UP_TO(HASH_SIZE_MAX);
    SCOPED(buffer_release) struct buffer hex = BUFFER_UP_TO(2 * (size_t)HASH_SIZE_MAX);
    hmac_append(&mac, HASH_SHA256, secret_expose(step->value),
                step->header.message.data ? step->header.message : signing->body);
    bool is_upper = slice_contains(step->header.format, SLICE("%X"));
    for (size_t i = 0; i < buffer_length(&mac); i++)
        buffer_printf(&hex, is_upper ? "%02X" : "%02x", (unsigned char)buffer_bytes(&mac)[i]);
    return !mac.failed && signing_note_signature(signing, &hex) &&
           set_header(step, signing, buffer_view(&hex));
}

static void read_hmac(struct sealed_parser *parser, struct slice settings, struct sealed_step *step)
{
    step->value = parser_bytes(parser, settings, "key");
    struct slice hash = parser_text(parser, settings, "hash");
    if (hash.length && !slice_equal(hash, SLICE("sha256")))
        parser_fail(parser, SEALED_INVALID, "hash must be sha256");
    read_header(parser, settings, step, "xX");
    step->header.message = parser_parameter(parser, "msg");
    step->body_use = step->header.message.data ? SEALED_BODY_IGNORED : SEALED_BODY_SIGNED;
    step->apply = put_hmac;
}

/*
 * Only the client's own text is searched, never a value that was filled in. The client chooses the
 * placeholders, so it could otherwise find a value out a byte at a time.
 */
void processors_fill(const struct sealed_step *steps, size_t count, struct slice text,
                     struct buffer *out)
{
    size_t next[SEALED_STEPS_MAX]; /* where each step's placeholder comes next */
    for (size_t done = 0; done < text.length && !out->failed;) {
        const struct sealed_step *first = NULL;
        size_t at = text.length;
        for (size_t i = 0; i < count; i++) {
            if (steps[i].body_use != SEALED_BODY_FILLED)
                continue;
            if (!done || next[i] < done)
                next[i] = done + slice_find(slice_drop(text, done), steps[i].placeholder);
            if (next[i] < at) {
                at = next[i];
                first = &steps[i];
            }
        }
        buffer_append(out, slice_drop(slice_take(text, at), done));
        if (!first)
            return;
        buffer_append(out, secret_expose(first->value));
        done = at + first->placeholder.length;
    }
}

static void plan_body(struct sealed_step *step, struct slice placeholder)
{
    step->placeholder = placeholder.length ? placeholder : SLICE("{{ACCESS_TOKEN}}");
    step->body_use = SEALED_BODY_FILLED;
}

static void read_body(struct sealed_parser *parser, struct slice settings, struct sealed_step *step)
{
    step->value = parser_secret(parser, settings, "token");
    plan_body(step, parser_choice(parser, settings, "placeholder"));
}

static void choose_token(struct sealed_parser *parser, struct slice settings,
                         struct sealed_step *step)
{
    struct slice tokens = parser_container(parser, settings, "token", '{');
    bool refreshes = slice_equal(parser_parameter(parser, "st"), SLICE("refresh"));
    const char *other = refreshes ? "access_token" : "refresh_token";
    step->value = parser_secret(parser, tokens, refreshes ? "refresh_token" : "access_token");
    if (parser_text(parser, tokens, other).length)
        step->spare = parser_secret(parser, tokens, other);
    if (refreshes)
        set_mint(parser, (struct sealed_mint){MINT_PERHAPS, .refresh_token = step->value,
                                              .access_token = step->spare});
}

static void read_oauth2(struct sealed_parser *parser, struct slice settings,
                        struct sealed_step *step)
{
    choose_token(parser, settings, step);
    struct slice placeholder = parser_parameter(parser, "placeholder");
    if (placeholder.length) {
        plan_body(step, placeholder);
        return;
    }
    step->header.name = DEFAULT_HEADER;
    step->header.format = SLICE("Bearer %s");
    plan_header(parser, step);
}

static void read_oauth2_body(struct sealed_parser *parser, struct slice settings,
                             struct sealed_step *step)
{
    choose_token(parser, settings, step);
    plan_body(step, parser_choice(parser, settings, "placeholder"));
}

/* Requests for a token, whose answer sealed_reseal deals with */

/*
 * Whoever got a grant could trade it for a token, so it goes to its token_url and nowhere else. A
 * client of GitHub's may give any path, since the request's target is replaced.
 */
static void bind_to_endpoint(struct sealed_parser *parser, struct sealed_step *step,
                             struct sealed_mint mint)
{
    step->body_use = SEALED_BODY_REPLACED;
    const struct sealed_use *request = parser->request;
    enum sealed_match match = parser->policy->match_url(
        step->grant.url, request ? request->destination : NULL, &mint.target);
    if (match == SEALED_MALFORMED) {
        parser_fail(parser, SEALED_INVALID, "token_url is not a URL");
        return;
    }
    SCOPED(buffer_release) struct buffer issuer = BUFFER_UP_TO(SEALED_TEXT_MAX);
    buffer_append(&issuer, slice_of(request ? request->host : NULL));
    mint.issuer = parser_keep_text(parser, &issuer);
    mint.target = mint.target.length ? mint.target : SLICE("/");
    set_mint(parser, mint);
    if (!request)
        return;
    struct slice asked = request->target;
    bool same_path = slice_equal(slice_cut(&asked, '?'), slice_cut(&mint.target, '?'));
    if (match != SEALED_MATCHES || !(same_path || mint.kind == MINT_GITHUB) ||
        !slice_equal(request->head->method, SLICE("POST")))
        parser_fail(parser, SEALED_MISDIRECTED, "it is only for a POST to its token_url");
}

/* The client's fields described a body that is not sent. */
static void forget_body(struct signing *signing)
{
    static const char *const names[] = {"Content-Type", "Content-Encoding", "Content-MD5",
                                        "Content-Digest", "Expect"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        http_remove(signing->head, slice_of(names[i]));
}

static bool declare_form(struct signing *signing)
{
    forget_body(signing);
    return http_set(signing->head, SLICE("Content-Type"), SLICE(FORM)) &&
           http_set(signing->head, SLICE("Accept"), SLICE("application/json"));
}

/* Whoever saw a signed token could trade it in, so its signature is masked. */
static bool note_jwt(struct signing *signing, const struct buffer *ending_in_jwt)
{
    struct slice rest = buffer_view(ending_in_jwt);
    while (slice_contains(rest, SLICE(".")))
        slice_cut(&rest, '.');
    SCOPED(buffer_release) struct buffer signature = BUFFER_UP_TO(rest.length);
    buffer_append(&signature, rest);
    return signing_note_signature(signing, &signature);
}

/* Returns the algorithm, or NULL. */
static const char *read_private_key(struct sealed_parser *parser, struct slice settings,
                                    struct sealed_step *step)
{
    step->value = parser_bytes(parser, settings, "private_key");
    struct error error = {""};
    const char *algorithm = step->value ? jwt_algorithm(step->value, &error) : NULL;
    if (!algorithm)
        parser_fail(parser, SEALED_INVALID, "private_key: %s", error.text);
    return algorithm;
}

static bool has_word(struct slice words, struct slice wanted)
{
    while (words.length) {
        if (slice_equal(slice_cut(&words, ' '), wanted))
            return true;
    }
    return false;
}

/* A client may ask for some of the scopes that were sealed. */
static struct slice choose_scopes(struct sealed_parser *parser, struct slice settings)
{
    struct slice pinned = parser_text(parser, settings, "scopes");
    struct slice asked = parser_parameter(parser, "scopes");
    for (struct slice rest = asked; pinned.length && rest.length && !parser->error->fault;) {
        if (!has_word(pinned, slice_cut(&rest, ' ')))
            parser_fail(parser, SEALED_BAD_REQUEST, "it does not allow these scopes");
    }
    return asked.length ? asked : pinned;
}

static bool ask_with_jwt(const struct sealed_step *step, struct signing *signing,
                         struct buffer *new_body)
{
    const struct jwt_claims claims = {
        .issuer = step->grant.client,
        .subject = step->grant.subject,
        .audience = step->grant.url,
        .scope = step->grant.scopes,
        .issued_s = signing->now_ms / 1000,
        .expires_s = signing->now_ms / 1000 + ASSERTION_LIFETIME_S,
    };
    return jwt_sign_grant(new_body, step->value, &claims, ERROR_IGNORED) &&
           note_jwt(signing, new_body) && declare_form(signing);
}

static void read_jwt(struct sealed_parser *parser, struct slice settings, struct sealed_step *step)
{
    read_private_key(parser, settings, step);
    struct slice url = parser_text(parser, settings, "token_url");
    step->grant.url = url.length ? url : GOOGLE_URL;
    step->grant.client = parser_required(parser, settings, "email");
    step->grant.subject = parser_choice(parser, settings, "sub");
    step->grant.scopes = choose_scopes(parser, settings);
    step->apply = ask_with_jwt;
    bind_to_endpoint(parser, step, (struct sealed_mint){.kind = MINT_OAUTH});
}

static bool ask_as_client(const struct sealed_step *step, struct signing *signing,
                          struct buffer *new_body)
{
    buffer_append_text(new_body, "grant_type=client_credentials&client_id=");
    percent_encode(new_body, step->grant.client, "");
    buffer_append_text(new_body, "&client_secret=");
    percent_encode(new_body, secret_expose(step->value), "");
    buffer_append_text(new_body, step->grant.scopes.length ? "&scope=" : "");
    percent_encode(new_body, step->grant.scopes, "");
    return declare_form(signing);
}

static void read_client(struct sealed_parser *parser, struct slice settings,
                        struct sealed_step *step)
{
    step->grant.client = parser_required(parser, settings, "client_id");
    step->value = parser_secret(parser, settings, "client_secret");
    step->grant.url = parser_required(parser, settings, "token_url");
    step->grant.scopes = parser_text(parser, settings, "scopes");
    step->apply = ask_as_client;
    bind_to_endpoint(parser, step, (struct sealed_mint){.kind = MINT_OAUTH});
}

static bool ask_as_app(const struct sealed_step *step, struct signing *signing,
                       struct buffer *new_body)
{
    (void)new_body;
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(SEALED_TEXT_MAX);
    forget_body(signing);
    buffer_append_text(&value, "Bearer ");
    return jwt_sign_github_app(&value, step->value, step->grant.client, signing->now_ms / 1000,
                               ERROR_IGNORED) &&
           note_jwt(signing, &value) &&
           signing_set_field(signing, SLICE("Authorization"), &value) &&
           http_set(signing->head, SLICE("Accept"), SLICE("application/vnd.github+json")) &&
           http_set(signing->head, SLICE("X-GitHub-Api-Version"), SLICE("2022-11-28"));
}

static void read_app(struct sealed_parser *parser, struct slice settings, struct sealed_step *step)
{
    const char *algorithm = read_private_key(parser, settings, step);
    if (algorithm && strcmp(algorithm, "RS256") != 0)
        parser_fail(parser, SEALED_INVALID, "a GitHub App's private_key must be RSA");
    step->grant.client = parser_required(parser, settings, "app_id");
    struct slice installation = parser_required(parser, settings, "installation_id");
    struct slice template = parser_text(parser, settings, "token_url");
    template = template.length ? template : GITHUB_URL;

    SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(SEALED_TEXT_MAX);
    size_t at = slice_find(template, INSTALLATION);
    buffer_append(&url, slice_take(template, at));
    percent_encode(&url, at < template.length ? installation : SLICE(""), "");
    buffer_append(&url, slice_drop(template, at + INSTALLATION.length));
    step->grant.url = parser_keep_text(parser, &url);
    step->apply = ask_as_app;
    bind_to_endpoint(parser, step, (struct sealed_mint){.kind = MINT_GITHUB});
}

/* Signing again for AWS, whatever key the client signed with */

static bool sign_for_aws(const struct sealed_step *step, struct signing *signing,
                         struct buffer *new_body)
{
    (void)new_body;
    const struct kind_key key = {
        .parts = {[AWS_SECRET_KEY] = step->value, [AWS_KEY_ID] = step->aws.key_id}};
    return aws_sign_claim(&key, &step->aws.claim, signing);
}

static void read_sigv4(struct sealed_parser *parser, struct slice settings,
                       struct sealed_step *step)
{
    step->aws.key_id = parser_secret(parser, settings, "access_key");
    step->value = parser_secret(parser, settings, "secret_key");
    step->apply = sign_for_aws;
    step->signs_for_aws = true;
    if (step->aws.key_id && !http_is_token(secret_expose(step->aws.key_id)))
        parser_fail(parser, SEALED_INVALID, "access_key is not a key's id");

    struct slice no_swap = parser_member(settings, "no_swap");
    bool swaps = !slice_equal(no_swap, SLICE("true"));
    if (swaps && no_swap.length && !slice_equal(no_swap, SLICE("false")))
        parser_fail(parser, SEALED_INVALID, "no_swap must be true or false");
    if (swaps)
        parser->warning = "without \"no_swap\": true, the client's region and service are swapped";
    const struct sealed_use *request = parser->request;
    if (!request)
        return;
    /* Fly's tokenizer first read region and service the wrong way round, and its clients adapted.
     */
    struct aws_claim *claim = &step->aws.claim;
    struct sigv4_credential scope;
    const char *problem = "the request needs an Authorization header made with " SIGV4_ALGORITHM;
    if (slice_starts_with(request->target, SLICE("/")) &&
        sigv4_parse_authorization(http_value(request->head, SLICE("Authorization")), &scope) &&
        slice_to_string(swaps ? scope.service : scope.region, claim->region, AWS_NAME_SIZE) &&
        slice_to_string(swaps ? scope.region : scope.service, claim->service, AWS_NAME_SIZE))
        problem = aws_read_payload(claim, request->head);
    if (problem)
        parser_fail(parser, SEALED_UNSIGNABLE, "%s", problem);
}

static const struct sealed_processor {
    const char *name;
    void (*read)(struct sealed_parser *parser, struct slice settings, struct sealed_step *step);
} processors[] = {
    {"inject_processor", read_inject},
    {"inject_hmac_processor", read_hmac},
    {"inject_body_processor", read_body},
    {"oauth2_processor", read_oauth2},
    {"oauth2_body_processor", read_oauth2_body},
    {"sigv4_processor", read_sigv4},
    {"jwt_processor", read_jwt},
    {"client_credentials_processor", read_client},
    {"github_app_processor", read_app},
};

/* A `multi_processor` is a list of processors. NESTING_MAX bounds the recursion. */
static void read_holder(struct sealed_parser *parser, struct slice holder, struct slice id,
                        unsigned depth)
{
    struct slice list = parser_container(parser, holder, "multi_processor", '[');
    size_t count = list.length > 0;
    const struct sealed_processor *found = NULL;
    for (size_t i = 0; i < COUNT_OF(processors); i++) {
        if (parser_container(parser, holder, processors[i].name, '{').length) {
            found = &processors[i];
            count++;
        }
    }
    struct sealed *sealed = parser->sealed;
    if (count != 1) {
        parser_fail(parser, SEALED_INVALID,
                    "it needs exactly one processor, such as inject_processor");
    } else if (found && sealed->step_count == SEALED_STEPS_MAX) {
        parser_fail(parser, SEALED_BAD_REQUEST, "a request can have at most %d processors",
                    SEALED_STEPS_MAX);
    } else if (found) {
        struct sealed_step *step = &sealed->steps[sealed->step_count++];
        (void)snprintf(step->name, sizeof step->name, "sealed:%.*s/%s", SLICE_ARGS(id),
                       found->name);
        found->read(parser, parser_member(holder, found->name), step);
    } else if (depth == NESTING_MAX) {
        parser_fail(parser, SEALED_INVALID, "multi_processor is nested too deeply");
    }
    for (struct slice item; !parser->error->fault && json_next_element(&list, &item);)
        read_holder(parser, item, id, depth + 1);
}

void processors_read(struct sealed_parser *parser, struct slice id)
{
    size_t before = parser->sealed->step_count;
    read_holder(parser, parser->json, id, 0);
    if (parser->sealed->step_count == before)
        parser_fail(parser, SEALED_INVALID, "multi_processor is empty");
}
