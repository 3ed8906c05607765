/* The processors that turn a request into one for a token. reseal.c deals with the answer. */
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/sealed/opened.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/jwt.h"
#include "tokenizer/secret_private.h"

#define GOOGLE_URL SLICE("https://oauth2.googleapis.com/token")
#define INSTALLATION SLICE("{installation_id}")
#define GITHUB_URL SLICE("https://api.github.com/app/installations/{installation_id}/access_tokens")
#define FORM "application/x-www-form-urlencoded"

enum {
    ASSERTION_LIFETIME_S = 60 * 60
};

/* The grant goes to its token_url and nowhere else. A client of GitHub's may give any path. */
static void aim(struct reading *reading, struct step *step, struct mint mint)
{
    step->body_use = BODY_IS_REPLACED;
    struct destination issuer;
    struct slice authority;
    if (!text_is_visible(step->grant.url) ||
        !url_parse(step->grant.url, &issuer, &authority, &mint.target) ||
        slice_starts_with(mint.target, SLICE("?"))) {
        reading_fail(reading, REASON_SEALED_INVALID, "token_url is not a URL");
        return;
    }
    sealed_upgrade(&issuer);
    mint.target = mint.target.length ? mint.target : SLICE("/");
    const struct sealed_request *request = reading->request;
    mint.issuer = request ? request->destination : NULL;
    reading_set_mint(reading, mint);
    if (!request)
        return;
    struct slice asked = request->target;
    bool same_path = slice_equal(slice_cut(&asked, '?'), slice_cut(&mint.target, '?'));
    if (!destination_equal(&issuer, request->destination) ||
        !(same_path || mint.kind == MINT_GITHUB) ||
        !slice_equal(request->head->method, SLICE("POST")))
        reading_fail(reading, REASON_SEALED_MISDIRECTED, "it is only for a POST to its token_url");
}

static bool set_text(struct signing *signing, struct slice name, const char *text)
{
    return http_set(signing->head, name, slice_of(text));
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
    return set_text(signing, SLICE("Content-Type"), FORM) &&
           set_text(signing, SLICE("Accept"), "application/json");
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
static const char *read_private_key(struct reading *reading, struct slice settings,
                                    struct step *step)
{
    step->value = reading_bytes(reading, settings, "private_key");
    struct error error = {""};
    const char *algorithm = step->value ? jwt_algorithm(step->value, &error) : NULL;
    if (!algorithm)
        reading_fail(reading, REASON_SEALED_INVALID, "private_key: %s", error.text);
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
static struct slice choose_scopes(struct reading *reading, struct slice settings)
{
    struct slice pinned = reading_text(reading, settings, "scopes");
    struct slice asked = reading_parameter(reading, "scopes");
    for (struct slice rest = asked; pinned.length && rest.length && !reading->problem->reason;) {
        if (!has_word(pinned, slice_cut(&rest, ' ')))
            reading_fail(reading, REASON_BAD_REQUEST, "it does not allow these scopes");
    }
    return asked.length ? asked : pinned;
}

static bool ask_with_jwt(const struct step *step, struct signing *signing, struct buffer *new_body)
{
    const struct jwt_claims claims = {
        .issuer = step->grant.client,
        .subject = step->grant.subject,
        .audience = step->grant.url,
        .scope = step->grant.scopes,
        .issued_s = signing->now_ms / 1000,
        .expires_s = signing->now_ms / 1000 + ASSERTION_LIFETIME_S,
    };
    struct error ignored;
    return jwt_sign_grant(new_body, step->value, &claims, &ignored) &&
           note_jwt(signing, new_body) && declare_form(signing);
}

static void read_jwt(struct reading *reading, struct slice settings, struct step *step)
{
    read_private_key(reading, settings, step);
    struct slice url = reading_text(reading, settings, "token_url");
    step->grant.url = url.length ? url : GOOGLE_URL;
    step->grant.client = reading_required(reading, settings, "email");
    step->grant.subject = reading_choice(reading, settings, "sub");
    step->grant.scopes = choose_scopes(reading, settings);
    step->apply = ask_with_jwt;
    aim(reading, step, (struct mint){.kind = MINT_OAUTH});
}

static bool ask_as_client(const struct step *step, struct signing *signing, struct buffer *new_body)
{
    buffer_append_text(new_body, "grant_type=client_credentials&client_id=");
    percent_encode(new_body, step->grant.client, "");
    buffer_append_text(new_body, "&client_secret=");
    percent_encode(new_body, secret_expose(step->value), "");
    buffer_append_text(new_body, step->grant.scopes.length ? "&scope=" : "");
    percent_encode(new_body, step->grant.scopes, "");
    return declare_form(signing);
}

static void read_client(struct reading *reading, struct slice settings, struct step *step)
{
    step->grant.client = reading_required(reading, settings, "client_id");
    step->value = reading_secret(reading, settings, "client_secret");
    step->grant.url = reading_required(reading, settings, "token_url");
    step->grant.scopes = reading_text(reading, settings, "scopes");
    step->apply = ask_as_client;
    aim(reading, step, (struct mint){.kind = MINT_OAUTH});
}

static bool ask_as_app(const struct step *step, struct signing *signing, struct buffer *new_body)
{
    (void)new_body;
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(SEALED_TEXT_MAX);
    struct error ignored;
    forget_body(signing);
    buffer_append_text(&value, "Bearer ");
    return jwt_sign_github_app(&value, step->value, step->grant.client, signing->now_ms / 1000,
                               &ignored) &&
           note_jwt(signing, &value) &&
           signing_set_field(signing, SLICE("Authorization"), &value) &&
           set_text(signing, SLICE("Accept"), "application/vnd.github+json") &&
           set_text(signing, SLICE("X-GitHub-Api-Version"), "2022-11-28");
}

static void read_app(struct reading *reading, struct slice settings, struct step *step)
{
    const char *algorithm = read_private_key(reading, settings, step);
    if (algorithm && strcmp(algorithm, "RS256") != 0)
        reading_fail(reading, REASON_SEALED_INVALID, "a GitHub App's private_key must be RSA");
    step->grant.client = reading_required(reading, settings, "app_id");
    struct slice installation = reading_required(reading, settings, "installation_id");
    struct slice template = reading_text(reading, settings, "token_url");
    template = template.length ? template : GITHUB_URL;

    SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(SEALED_TEXT_MAX);
    size_t at = slice_find(template, INSTALLATION);
    buffer_append(&url, slice_take(template, at));
    percent_encode(&url, at < template.length ? installation : SLICE(""), "");
    buffer_append(&url, slice_drop(template, at + INSTALLATION.length));
    step->grant.url = reading_keep_text(reading, &url);
    step->apply = ask_as_app;
    aim(reading, step, (struct mint){.kind = MINT_GITHUB});
}

const struct processor jwt_processor = {"jwt_processor", read_jwt};
const struct processor client_credentials_processor = {"client_credentials_processor", read_client};
const struct processor github_app_processor = {"github_app_processor", read_app};
