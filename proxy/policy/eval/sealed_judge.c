#include "proxy/policy/eval/sealed_judge.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>

#include "proxy/base/text.h"
#include "proxy/policy/eval/internal.h"
#include "proxy/policy/eval/kind_judge.h"
#include "proxy/policy/eval/override.h"
#include "proxy/policy/model/methods.h"

enum {
    PATTERN_LENGTH_MAX = 4096,
    /* Go's patterns take linear time. Past this much backtracking, ours do not match. */
    PATTERN_STEPS_MAX = 100 * 1000,
    PATTERN_HEAP_KIB_MAX = 1024,
};

void sealed_upgrade(struct destination *destination)
{
    if (destination->scheme == SCHEME_HTTP && destination->port == scheme_default_port(SCHEME_HTTP))
        destination->port = scheme_default_port(SCHEME_HTTPS);
    destination->scheme = SCHEME_HTTPS;
}

/* The format has no scheme: a host with no port, or with 80, stands for HTTPS on 443. */
static void format_host(const struct destination *destination,
                        char text[static AUTHORITY_TEXT_SIZE])
{
    bool usual = destination->port == scheme_default_port(SCHEME_HTTPS);
    authority_format(&destination->host, usual ? 0 : destination->port, text);
}

static enum sealed_match compare(struct destination *named, const struct destination *destination)
{
    sealed_upgrade(named);
    return destination && destination_equal(named, destination) ? SEALED_MATCHES : SEALED_DIFFERS;
}

static enum sealed_match match_host(struct slice host, const struct destination *destination)
{
    struct destination named = {.scheme = SCHEME_HTTP};
    if (!authority_parse(host, &named.host, &named.port))
        return SEALED_MALFORMED;
    named.port = named.port ? named.port : scheme_default_port(named.scheme);
    return compare(&named, destination);
}

static enum sealed_match match_url(struct slice url, const struct destination *destination,
                                   struct slice *target)
{
    struct destination named;
    struct slice authority;
    if (!text_is_visible(url) || !url_parse(url, &named, &authority, target) ||
        slice_starts_with(*target, SLICE("?")))
        return SEALED_MALFORMED;
    return compare(&named, destination);
}

static bool matches(const pcre2_code *code, const struct destination *destination)
{
    char host[AUTHORITY_TEXT_SIZE];
    format_host(destination, host);
    /* PCRE2 counts anew at each place where a match could start. */
    uint32_t options = 0;
    (void)pcre2_pattern_info(code, PCRE2_INFO_ALLOPTIONS, &options);
    uint32_t starts = options & PCRE2_ANCHORED ? 1 : (uint32_t)slice_of(host).length + 1;
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    bool found =
        data && limits && pcre2_set_match_limit(limits, PATTERN_STEPS_MAX / starts) == 0 &&
        pcre2_set_heap_limit(limits, PATTERN_HEAP_KIB_MAX) == 0 &&
        pcre2_match(code, (PCRE2_SPTR)host, PCRE2_ZERO_TERMINATED, 0, 0, data, limits) >= 0;
    pcre2_match_context_free(limits);
    pcre2_match_data_free(data);
    return found;
}

static enum sealed_match match_pattern(struct slice pattern, const struct destination *destination)
{
    int fault = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code =
        pattern.length > PATTERN_LENGTH_MAX
            ? NULL
            : pcre2_compile((PCRE2_SPTR)pattern.data, pattern.length, 0, &fault, &offset, NULL);
    if (!code)
        return SEALED_MALFORMED;
    bool admits = destination && matches(code, destination);
    pcre2_code_free(code);
    return admits ? SEALED_MATCHES : SEALED_DIFFERS;
}

const struct sealed_policy sealed_policy = {match_host, match_pattern, match_url,
                                            override_is_header};

struct sealed *sealed_open_request(const struct open_key *key, const struct sealed_request *request,
                                   struct sealed_problem *problem)
{
    static const enum reason reasons[] = {
        [SEALED_OK] = REASON_NONE,
        [SEALED_INVALID] = REASON_SEALED_INVALID,
        [SEALED_BAD_REQUEST] = REASON_BAD_REQUEST,
        [SEALED_UNAUTHENTICATED] = REASON_UNAUTHENTICATED,
        [SEALED_MISDIRECTED] = REASON_SEALED_MISDIRECTED,
        [SEALED_UNSIGNABLE] = REASON_UNSIGNABLE,
        [SEALED_NO_MEMORY] = REASON_OVERLOADED,
    };
    char host[AUTHORITY_TEXT_SIZE];
    format_host(request->destination, host);
    const struct sealed_use use = {request->head, request->connect, request->destination, host,
                                   request->target};
    struct sealed_error error;
    struct sealed *sealed = sealed_open(key, &sealed_policy, &use, &error);
    *problem = (struct sealed_problem){reasons[error.fault], error.error};
    return sealed;
}

enum sealed_reach sealed_reach(const struct sealed *sealed)
{
    return sealed_lacks_hosts(sealed) ? SEALED_FOR_ANY_HOST : SEALED_FOR_THIS_HOST;
}

static bool rewrites_body(const struct sealed_effect *step)
{
    return step->body_use == SEALED_BODY_FILLED || step->body_use == SEALED_BODY_REPLACED;
}

static bool is_in_body(const struct swap *at)
{
    return at->site == SWAP_FORM || at->site == SWAP_JSON;
}

/*
 * Whether placeholders would be looked for in a body that holds more than the client's own text.
 * The client chooses them, so it could find the other secret out a byte at a time.
 */
static bool fills_among_secrets(const struct sealed_effect *steps, size_t count,
                                const struct decision *decision)
{
    bool fills = false;
    bool has_secret = false;
    for (size_t i = 0; i < count; i++) {
        fills |= steps[i].body_use == SEALED_BODY_FILLED;
        has_secret |= steps[i].body_use == SEALED_BODY_REPLACED;
    }
    for (size_t i = 0; i < decision->plan.count; i++)
        has_secret |= is_in_body(&decision->plan.swaps[i]);
    for (size_t i = 0; i < decision->injection_count; i++)
        has_secret |= is_in_body(&decision->injections[i].at);
    return fills && has_secret;
}

static bool judge_step(const struct sealed_effect *step, const struct policy_request *request,
                       struct decision *decision)
{
    bool is_unread = request->body == BODY_UNREAD || request->body == BODY_OVERSIZE;
    if (rewrites_body(step) && grants_body_is_long(request))
        return explain(decision, REASON_BODY_TOO_LARGE,
                       "A sealed secret goes only into a body of up to 1 MiB.");
    if (decision->grant.secret_count == SWAPS_MAX)
        return explain(decision, REASON_BAD_REQUEST, "The request holds too many credentials.");
    struct kind_verdict verdict =
        step->aws ? kind_judge_aws_call(step->aws, request) : (struct kind_verdict){0};
    decision->needs_body |= is_unread && rewrites_body(step);
    decision->signs_body |=
        is_unread && (step->body_use == SEALED_BODY_SIGNED || verdict.signs_body ||
                      (verdict.signs_masked_body && decision->grant.mask_leaks));
    decision->grant.secret_names[decision->grant.secret_count] = step->name;
    decision->grant.secrets[decision->grant.secret_count++] =
        (struct matcher_entry){.name = step->name, .value = step->value};
    return !verdict.reason || explain(decision, verdict.reason, "%s", verdict.message);
}

void sealed_judge(const struct sealed *sealed, const struct policy_request *request,
                  struct decision *decision)
{
    struct sealed_effect steps[SEALED_STEPS_MAX];
    size_t count = sealed_effects(sealed, steps);
    decision->grant.drop_cookies = true;
    if (!decision->rule[0])
        (void)snprintf(decision->rule, sizeof decision->rule, "sealed");
    if (fills_among_secrets(steps, count, decision))
        explain(decision, REASON_BAD_REQUEST,
                "A sealed token cannot go into a body with a grant or a stored secret.");
    /* A token that was sealed again would go to the client's own hosts, and not the capture's. */
    else if (decision->grant.capture_count)
        explain(decision, REASON_SEALED_MISDIRECTED,
                "This endpoint's tokens are captured, so it takes no sealed secret.");
    else if (methods_echo(override_find_methods(request->method, &request->message)) ||
             (request->kind == REQUEST_WEBSOCKET && sealed_may_mint(sealed)))
        explain(decision, REASON_SEALED_MISDIRECTED,
                "The answer to such a request could give a sealed secret away.");
    for (size_t i = 0; i < count && !decision->refusal.reason; i++)
        (void)judge_step(&steps[i], request, decision);
}
