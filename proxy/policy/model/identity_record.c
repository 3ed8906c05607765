#include "proxy/policy/model/identity_record.h"

#include "proxy/base/text.h"
#include "proxy/policy/model/agent_record.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/json_locate.h"

#define AT(member) .offset = offsetof(struct identity_record, member)

struct wanted_claim wanted_claim_of(const char *text)
{
    struct slice glob = slice_of(text);
    struct slice name = slice_cut(&glob, '=');
    return (struct wanted_claim){name, glob};
}

static bool has_name(const struct text_list *claims, struct slice name)
{
    for (size_t i = 0; i < claims->count; i++) {
        if (slice_equal(wanted_claim_of(claims->items[i]).name, name))
            return true;
    }
    return false;
}

/* A further name is one more condition, but a further glob for a name is one more way in. */
static bool narrows_as_claims(const struct record_field *field, const struct record *before,
                              const struct record *after)
{
    const struct text_list *old = record_field_at(before, field);
    const struct text_list *new = record_field_at(after, field);
    for (size_t i = 0; i < old->count; i++) {
        if (!has_name(new, wanted_claim_of(old->items[i]).name))
            return false;
    }
    for (size_t i = 0; i < new->count; i++) {
        if (has_name(old, wanted_claim_of(new->items[i]).name) &&
            !text_list_has(old, new->items[i]))
            return false;
    }
    return true;
}

/* Stored keys are always written alike, so a key that stays has the same text. */
static bool narrows_as_keys(const struct record_field *field, const struct record *before,
                            const struct record *after)
{
    struct slice old = slice_of(*(char **)record_field_at(before, field));
    struct slice new = slice_of(*(char **)record_field_at(after, field));
    struct slice rest = slice_drop(new, slice_find_byte(new, '['));
    struct slice key = {0};
    bool has_all = json_next_element(&rest, &key) && slice_contains(old, key);
    while (has_all && json_next_element(&rest, &key))
        has_all = slice_contains(old, key);
    return has_all;
}

/* By falling, where 0 stands for the usual value. */
static bool narrows_from_usual(const struct record_field *field, const struct record *before,
                               const struct record *after)
{
    int64_t usual = field->type == FIELD_SPAN ? IDENTITY_LIFETIME_USUAL_MS : IDENTITY_AGENTS_USUAL;
    int64_t old = *(const int64_t *)record_field_at(before, field);
    int64_t new = *(const int64_t *)record_field_at(after, field);
    return (new ? new : usual) <= (old ? old : usual);
}

static const struct record_field fields[] = {
    {"issuer", FIELD_TEXT, AT(issuer)},
    {"audience", FIELD_TEXT, AT(audience)},
    {"claims", FIELD_LIST, AT(claims), narrows_as_claims},
    {"jwks", FIELD_OPTIONAL_TEXT, AT(jwks), narrows_as_keys, .is_hidden = true},
    {"max_agents", FIELD_NUMBER, AT(max_agents), narrows_from_usual, "64"},
    {"lifetime", FIELD_SPAN, AT(lifetime_ms), narrows_from_usual, "1h"},
    {"secrets", FIELD_LIST, AT(secrets), narrows_by_removing, "none"},
    {"from", FIELD_LIST, AT(sources), narrows_as_filter, "any",
     .same_item = agent_sources_are_same},
    {"actions", FIELD_LIST, AT(actions), narrows_as_action_limit},
    {"rate", FIELD_OPTIONAL_TEXT, AT(rate), narrows_as_rate},
    {"tokens", FIELD_OPTIONAL_TEXT, AT(token_budget), narrows_as_token_budget},
    {"strict", FIELD_FLAG, AT(strict), narrows_if_set},
};

const struct record_type identity_record_type = {
    RECORD_IDENTITY, "identity", sizeof(struct identity_record), fields, COUNT_OF(fields)};

int64_t identity_lifetime_ms(const struct identity_record *identity)
{
    return identity->lifetime_ms ? identity->lifetime_ms : IDENTITY_LIFETIME_USUAL_MS;
}

bool identity_host_is_loopback(const struct host *host)
{
    struct ip ip;
    return host->is_ip ? ip_parse(slice_of(host->name), &ip) && ip_is_loopback(&ip)
                       : host_is_localhost(host);
}

static bool is_short_text(struct slice text)
{
    return text.length && text.length <= IDENTITY_TEXT_MAX && text_is_printable(text);
}

/* OpenID Connect Core, section 2. The URL is not quoted, since it might hold a password. */
static bool check_issuer(struct slice url, struct error *error)
{
    struct destination server;
    struct slice authority;
    struct slice target;
    if (!is_short_text(url) || !text_is_visible(url) ||
        !url_parse(url, &server, &authority, &target) || slice_contains(target, SLICE("?")))
        return error_set(error, "the issuer must be an https:// URL with no user, query or "
                                "fragment, exactly as in the \"iss\" of its tokens");
    if (slice_contains(target, SLICE(IDENTITY_DISCOVERY_PATH)))
        return error_set(error, "give the issuer without " IDENTITY_DISCOVERY_PATH);
    return server.scheme == SCHEME_HTTPS || identity_host_is_loopback(&server.host) ||
           error_set(error, "the issuer must be an https:// URL; http:// is only for loopback");
}

static bool check_claim(const char *text, struct error *error)
{
    struct wanted_claim claim = wanted_claim_of(text);
    if (!is_short_text(slice_of(text)) || !claim.name.length || !claim.glob.length)
        return error_set(error,
                         "a claim is NAME=GLOB in at most %d printable bytes, as in "
                         "'sub=system:serviceaccount:ci:*'",
                         IDENTITY_TEXT_MAX);
    if (ascii_is_one_of(claim.name.data[claim.name.length - 1], " !~") ||
        ascii_is_one_of(claim.glob.data[0], " =~^\"'"))
        return error_set(error, "write a claim with one = and then its value, with no quotes, "
                                "spaces or other operator");
    if (slice_contains(claim.name, SLICE("*")))
        return error_set(error, "only a claim's value can have a *, and not its name");
    return claim.name.data[0] != '/' || !slice_ends_with(claim.name, SLICE("/")) ||
           error_set(error, "a nested claim is written as /kubernetes.io/namespace=GLOB");
}

/* Whether a claim with this glob leaves out some of an issuer's workloads. */
typedef bool claim_test(struct wanted_claim claim);

static bool is_among(struct slice name, const char *const *names)
{
    return slice_is_among_nocase(slice_drop(name, slice_starts_with(name, SLICE("/"))), names);
}

/* Every workload can get the same values for the claims in this list. */
static bool names_something(struct wanted_claim claim)
{
    static const char *const common[] = {"iss", "aud", "exp", "nbf", "iat", NULL};
    bool has_word = false;
    for (size_t i = 0; i < claim.glob.length; i++)
        has_word |= ascii_is_alnum(claim.glob.data[i]) || (unsigned char)claim.glob.data[i] > 0x7f;
    return has_word && !is_among(claim.name, common);
}

/*
 * In each of these claims, an account's name or number comes before any slash. `job_workflow_ref`
 * is not among them, since a stranger can call a public workflow.
 */
static bool names_owner(struct wanted_claim claim)
{
    static const char *const owned[] = {"sub",
                                        "repository",
                                        "repository_id",
                                        "repository_owner",
                                        "repository_owner_id",
                                        "workflow_ref",

                                        "enterprise",
                                        "enterprise_id",
                                        "project_path",
                                        "project_id",
                                        "namespace_path",
                                        "namespace_id",
                                        NULL};
    return is_among(claim.name, owned) && !slice_contains(slice_cut(&claim.glob, '/'), SLICE("*"));
}

/* Since a name's globs are alternatives, all of them must pass. */
static bool some_name_passes(const struct text_list *claims, claim_test *passes)
{
    for (size_t i = 0; i < claims->count; i++) {
        struct slice name = wanted_claim_of(claims->items[i]).name;
        bool all_pass = true;
        for (size_t k = 0; all_pass && k < claims->count; k++) {
            struct wanted_claim claim = wanted_claim_of(claims->items[k]);
            all_pass = !slice_equal(claim.name, name) || passes(claim);
        }
        if (all_pass)
            return true;
    }
    return false;
}

static bool check_claims(const struct identity_record *identity, struct error *error)
{
    /* Anybody can open an account with these, and choose a job's audience and branch. */
    static const char *const public_issuers[] = {"https://token.actions.githubusercontent.com",
                                                 "https://gitlab.com", NULL};
    const struct text_list *claims = &identity->claims;
    if (claims->count > IDENTITY_CLAIMS_MAX)
        return error_set(error, "an identity has at most %d claims", IDENTITY_CLAIMS_MAX);
    for (size_t i = 0; i < claims->count; i++) {
        if (!check_claim(claims->items[i], error))
            return false;
    }
    if (!some_name_passes(claims, names_something))
        return error_set(error, "it would trust every workload of its issuer; give a claim that "
                                "names yours, as in 'sub=system:serviceaccount:ci:*'");
    return !slice_is_among_nocase(slice_of(identity->issuer), public_issuers) ||
           some_name_passes(claims, names_owner) ||
           error_set(error, "anybody can get tokens from this issuer, so a claim must name your "
                            "account in full, as in 'repository=acme/*' or 'project_path=acme/*'");
}

bool identity_record_check(const struct identity_record *identity, struct error *error)
{
    if (!identity->issuer || !identity->audience || !identity->claims.count)
        return error_set(error, "it needs an issuer, an audience and at least one claim");
    if (!is_short_text(slice_of(identity->audience)))
        return error_set(error, "the audience must be 1 to %d bytes of printable text",
                         IDENTITY_TEXT_MAX);
    if (identity->lifetime_ms > IDENTITY_LIFETIME_MAX_MS)
        return error_set(error, "the ttl of its agents is at most 24h");
    const struct agent_record limits = {.sources = identity->sources,
                                        .rate = identity->rate,
                                        .token_budget = identity->token_budget,
                                        .actions = identity->actions};
    return check_issuer(slice_of(identity->issuer), error) && check_claims(identity, error) &&
           agent_record_check_limits(&limits, error);
}

void identity_record_release(struct identity_record *identity)
{
    record_release(&identity_record_type, &identity->record);
}

void identity_records_release(struct identity_records *identities)
{
    record_release_all(&identity_record_type, &identities->all);
}
