#include "proxy/policy/eval/identity.h"

#include <openssl/crypto.h>

enum {
    CREDENTIALS_LENGTH_MAX = 512
};

/* Whatever was wrong, the client reads the same, so it cannot learn which names exist. */
static struct identity failed_login(const struct agent *claimed, const char *detail)
{
    return (struct identity){
        .reason = REASON_UNAUTHENTICATED,
        .name = claimed ? agent_name(claimed) : NULL,
        .message = "The proxy does not know this agent's name and key.",
        .detail = detail,
    };
}

/* `source` is NULL if any will do. */
static struct identity admit(const struct agent *agent, const struct ip *source, int64_t now_ms)
{
    struct identity identity = {.name = agent_name(agent), .subject = agent->record->subject};
    if (!agent_may_come_from(agent, source)) {
        identity.reason = REASON_SOURCE_NOT_ALLOWED;
        identity.message = "This agent may not connect from this address.";
        identity.detail = "the key is right, but the address is outside the agent's --from";
    } else if (record_is_expired(agent->record->expires_ms, now_ms)) {
        identity.reason = REASON_AGENT_EXPIRED;
        identity.message = "This agent has expired.";
        identity.detail = "the agent's --ttl has run out";
    } else {
        identity.agent = agent;
    }
    return identity;
}

/* The length is the same for all keys. With no agent, the work is done all the same. */
static bool is_key_of(const struct agent *agent, struct slice offered)
{
    static const char nobody[AGENT_KEY_LENGTH];
    if (agent)
        return secret_equal_bytes(agent->record->key, offered);
    if (offered.length == sizeof nobody)
        (void)CRYPTO_memcmp(offered.data, nobody, sizeof nobody);
    return false;
}

/*
 * With no live agent at the address, an expired one is named, so that it is refused as such, and
 * does not pass for the bearer of a sealed secret.
 */
static const struct agent *find_keyless(const struct snapshot *snapshot, const struct ip *source,
                                        int64_t now_ms)
{
    const struct agent *live = snapshot_keyless_agent(snapshot, (struct source){source, now_ms});
    const struct agent *any =
        live ? live : snapshot_agent_from(snapshot, (struct source){source, 0}, NULL);
    return live || (any && any->record->keyless &&
                    record_is_expired(any->record->expires_ms, now_ms))
               ? any
               : NULL;
}

struct identity identify(const struct snapshot *snapshot, struct slice authorization,
                         const struct ip *source, int64_t now_ms)
{
    const struct agent *keyless =
        authorization.data ? NULL : find_keyless(snapshot, source, now_ms);
    if (keyless)
        return admit(keyless, source, now_ms);
    if (!authorization.data)
        return (struct identity){
            .reason = REASON_UNAUTHENTICATED,
            .challenge_only = true,
            .message = "The proxy needs an agent's name and key, as in http://NAME:KEY@HOST:PORT.",
            .detail = "no credentials were offered",
        };

    SCOPED(buffer_release) struct buffer credentials = BUFFER_UP_TO(CREDENTIALS_LENGTH_MAX);
    if (!slot_decode_basic(authorization, &credentials))
        return failed_login(NULL, "Proxy-Authorization does not hold Basic credentials");
    struct slice key = buffer_view(&credentials);
    const struct agent *agent = snapshot_agent(snapshot, slice_cut(&key, ':'));
    if (!is_key_of(agent, key))
        return failed_login(agent, agent ? "the key is wrong" : "no agent has that name");
    return admit(agent, source, now_ms);
}

static struct identity unknown_source(const char *detail)
{
    return (struct identity){
        .reason = REASON_UNAUTHENTICATED,
        .message = "The proxy knows no agent by this address.",
        .detail = detail,
    };
}

static bool is_known_by(const struct agent *agent, const struct ip *source)
{
    bool is_sole_address = false;
    for (size_t i = 0; i < agent->record->sources.count; i++)
        is_sole_address |=
            agent->sources[i].bits == CIDR_BITS && cidr_contains(&agent->sources[i], source);
    return agent->record->keyless || is_sole_address;
}

static struct identity identify_by_address(const struct snapshot *snapshot, struct source source,
                                           int64_t now_ms)
{
    const struct agent *found = snapshot_agent_from(snapshot, source, NULL);
    bool is_known = found && is_known_by(found, source.ip);
    const struct agent *issued = is_known ? NULL : snapshot_issued_agent_at(snapshot, source, NULL);
    if (!found && !issued)
        return unknown_source("the address is in no agent's --from");
    if (issued ? snapshot_issued_agent_at(snapshot, source, issued)
               : snapshot_agent_from(snapshot, source, found))
        return unknown_source("the address is in the --from of more than one agent");
    if (!is_known && !issued)
        return unknown_source(
            "a range stands in for no key: give --from one address, or --keyless");
    return admit(issued ? issued : found, source.ip, now_ms);
}

struct identity identify_without_key(const struct snapshot *snapshot, const char *listener_agent,
                                     const struct ip *source, int64_t now_ms)
{
    if (listener_agent) {
        const struct agent *agent = snapshot_agent(snapshot, slice_of(listener_agent));
        return agent ? admit(agent, NULL, now_ms) : unknown_source("the agent was removed");
    }
    const struct identity live =
        identify_by_address(snapshot, (struct source){source, now_ms}, now_ms);
    if (live.agent)
        return live;
    const struct identity any = identify_by_address(snapshot, (struct source){source, 0}, now_ms);
    return any.reason == REASON_AGENT_EXPIRED ? any : live;
}

static struct agent bearer = {
    .base.references = 1, /* which is never dropped */
    .own.record = {.name = SEALED_AGENT_NAME, .uid = SEALED_AGENT_UID},
    .record = &bearer.own,
};

struct identity identify_bearer(const struct snapshot *snapshot, const struct ip *source,
                                int64_t now_ms)
{
    const struct agent *agent = find_keyless(snapshot, source, now_ms);
    return admit(agent ? agent : &bearer, source, now_ms);
}

bool agent_is_bearer(const struct agent *agent)
{
    return agent == &bearer;
}

const struct agent *identify_again(const struct snapshot *snapshot, const struct agent *agent)
{
    return agent == &bearer ? agent : snapshot_agent(snapshot, slice_of(agent_name(agent)));
}
