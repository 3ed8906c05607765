#include "proxy/cli/record_text.h"

#include <inttypes.h>

#include "proxy/base/address.h"
#include "proxy/base/text.h"

bool record_append_text(struct buffer *out, const char *before, const cJSON *record,
                        const char *key)
{
    struct slice text = audit_json_text(record, key);
    if (text.length) {
        buffer_append_text(out, before);
        text_append_printable(out, text);
    }
    return text.length > 0;
}

static void append_origin(struct buffer *out, const cJSON *record, bool names_https)
{
    struct slice host = audit_json_text(record, "host");
    uint64_t port = audit_json_number(record, "port");
    enum scheme scheme = SCHEME_HTTPS;
    if (!scheme_parse(audit_json_text(record, "scheme"), &scheme))
        return;
    if (names_https || scheme != SCHEME_HTTPS)
        buffer_printf(out, "%s://", scheme_name(scheme));
    bool is_v6 = slice_contains(host, SLICE(":"));
    buffer_append_text(out, is_v6 ? "[" : "");
    text_append_printable(out, host);
    buffer_append_text(out, is_v6 ? "]" : "");
    if (port && port != scheme_default_port(scheme))
        buffer_printf(out, ":%" PRIu64, port);
}

void record_append_url(struct buffer *out, const cJSON *record)
{
    append_origin(out, record, true);
    record_append_text(out, "", record, "path");
    if (audit_json_is_true(record, "path_truncated"))
        buffer_append_text(out, "[...]");
}

void record_append_place(struct buffer *out, const cJSON *record)
{
    /* A lookup has a host, and no scheme. */
    if (audit_json_text(record, "scheme").length)
        append_origin(out, record, false);
    else
        record_append_text(out, "", record, "host");
    struct slice target = audit_json_text(record, "path");
    text_append_printable(out, slice_cut(&target, '?'));
}

bool record_has_actions(const cJSON *record)
{
    return cJSON_GetArraySize(cJSON_GetObjectItemCaseSensitive(record, "actions")) > 0;
}

void record_append_actions(struct buffer *out, const cJSON *record, size_t limit)
{
    size_t shown = 0;
    uint64_t more = audit_json_number(record, "actions_omitted");
    const cJSON *action = NULL;
    cJSON_ArrayForEach (action, cJSON_GetObjectItemCaseSensitive(record, "actions")) {
        if (shown == limit) {
            more++;
            continue;
        }
        buffer_append_text(out, shown++ ? ", " : "");
        text_append_printable(out, slice_of(cJSON_GetStringValue(action)));
    }
    if (more)
        buffer_printf(out, " and %" PRIu64 " more", more);
}

static const struct {
    const char *word, *meaning;
} MEANINGS[] = {
    {"allowed", "It was sent on, and the answer came back."},
    {"incomplete", "It was about to be sent. It is still under way, or the proxy was killed."},
    {"refused", "coatcheck stopped it."},
    {"failed", "It could not be completed."},
    {"bad_request", "It was malformed."},
    {"ambiguous_path", "Its path could be read in more than one way."},
    {"host_not_allowed", "No rule or secret opens this destination to the agent."},
    {"rule_denied", "A deny rule matches it."},
    {"address_not_allowed", "The host's address is not public, and no rule opens that."},
    {"secret_not_granted", "It has the placeholder of a secret that the agent was not granted."},
    {"secret_expired", "It has the placeholder of a secret that has expired."},
    {"secret_exhausted", "It has the placeholder of a secret whose uses are spent."},
    {"secret_paused", "It has the placeholder of a secret that is paused."},
    {"agent_paused", "The agent is paused."},
    {"body_not_allowed", "Its body does not meet a --require-json condition."},
    {"action_not_allowed", "It does something that an --action limit or a host rule forbids."},
    {"budget_exhausted", "The --tokens of the agent or of a secret are spent for now."},
    {"rate_limited", "It is over the rate of the agent or of a secret."},
    {"credential_unavailable", "A secret's credential could not be obtained."},
    {"approval_denied", "A person said no to it."},
    {"approval_timeout", "It waited for a person, and nobody answered in time."},
    {"placeholder_misdirected", "It took a placeholder to where that secret may not go."},
    {"foreign_credential", "It has a credential that is not one of this home's."},
    {"secret_leak", "A real secret was found in it."},
    {"overwrites_secret", "It would have written a placeholder or a mask over a real secret."},
    {"unscannable", "Its content could not be searched for secrets."},
    {"unsignable", "It could not be signed."},
    {"mints_credential", "Its answer would have given the agent a real credential."},
    {"unauthenticated", "It did not have an agent's key."},
    {"agent_expired", "The agent has expired."},
    {"source_not_allowed", "The agent may not connect from this address."},
    {"too_large", "A part of it is over a limit."},
    {"host_mismatch", "It names another host than the one that it connected to."},
    {"origin_unreachable", "The origin could not be reached."},
    {"origin_tls", "TLS with the origin failed."},
    {"origin_protocol", "The origin's answer was malformed or cut short."},
    {"origin_timeout", "The origin was silent for too long."},
    {"parent_refused", "The parent proxy refused it."},
    {"audit_unavailable", "The audit log could not be written."},
    {"overloaded", "The proxy was at one of its limits."},
    {"client_tls", "TLS with the agent failed; it may not trust coatcheck's CA."},
    {"client_gone", "The agent hung up."},
    {"client_timeout", "The agent was silent for too long."},
    {"shutdown", "The proxy was stopped."},
};

const char *record_meaning(struct slice word)
{
    for (size_t i = 0; i < COUNT_OF(MEANINGS); i++) {
        if (slice_equal(word, slice_of(MEANINGS[i].word)))
            return MEANINGS[i].meaning;
    }
    return NULL;
}

bool record_is_unanswered(const cJSON *record)
{
    return audit_json_is_true(record, "held") && !audit_json_text(record, "decided_by").length;
}
