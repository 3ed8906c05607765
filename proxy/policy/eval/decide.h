/*
 * What happens to one request: a pure function of the policy, the agent, the request and the time.
 *
 * The caller has already identified the agent, checked the request's form, and scanned its head for
 * real secrets; those refusals come first.
 */
#pragma once

#include <string.h>

#include "proxy/base/reason.h"
#include "proxy/policy/eval/address_guard.h"
#include "proxy/policy/eval/realms.h"
#include "proxy/policy/eval/slot_watch.h"
#include "proxy/policy/kind/kind.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "tokenizer/scan/field_mask.h"
#include "tokenizer/swap/swap.h"

enum {
    DECIDE_BODY_MAX = 1024 * 1024,
    DECISION_RULE_SIZE = RECORD_NAME_LENGTH_MAX + 8,
    DECISION_TEXT_SIZE = 768,
    DECISION_CAPTURES_MAX = 2,
};

#define RULE_WATCH "watch"
#define RULE_ASK_UNLISTED "ask-unlisted"

enum body_state {
    BODY_ABSENT,
    BODY_UNREAD,   /* there is one, or may be */
    BODY_WHOLE,    /* `message.body` is all of it, as sent but for the transfer coding */
    BODY_OVERSIZE, /* known to be longer than DECIDE_BODY_MAX */
    BODY_MESSAGE,  /* `message.body` is a text message on the WebSocket that the request opened */
};

enum request_kind {
    REQUEST_HTTP,
    REQUEST_WEBSOCKET, /* its handshake */
    REQUEST_TUNNEL,    /* a CONNECT for which decide_tunnel is true */
};

/* What the sealed secrets of a request, if it has any, say of its destination. */
enum sealed_reach {
    SEALED_NONE,
    SEALED_FOR_THIS_HOST, /* each names it, which allows it as a grant would */
    SEALED_FOR_ANY_HOST,  /* one names no host, so only a rule can allow this one */
};

struct policy_request {
    enum request_kind kind;
    bool ignores_watch; /* asks what would happen without --watch and --ask-unlisted */
    struct slice method;
    const struct destination *destination;
    /* The target is in origin form or `*`. The fields are without the hop-by-hop ones. */
    struct swap_message message;
    enum body_state body;
    /* What has been seen of the body so far. */
    bool has_content;        /* a byte or a trailer; it matters where methods_only_reads */
    uint64_t body_overrides; /* see form_reader.h */
    enum sealed_reach sealed;
};

/* A secret that is not static, and so joins the request in its kind's own way. */
struct join {
    const struct kind_key *key;
    struct swap at; /* where its placeholder stands, with no value; of no length if it is absent */
};

/* Whether a request needs a person's yes, and why. */
struct ask {
    enum {
        ASK_NONE,
        ASK_HOLDS,  /* send nothing until a person says yes */
        ASK_PASSES, /* a person has said yes for a time: see pass.h */
    } state;
    const struct rule_record *rule; /* NULL if it is the agent's --ask-unlisted that asks */
    const char *person;             /* who gave the pass; may be empty */
};

/* It owns nothing, and points into the snapshot that it was made from. */
struct decision {
    enum reason reason; /* REASON_NONE: allowed */
    /*
     * Nothing in the head refuses the request, but a slot is in the body: send nothing yet, hold
     * the body, and decide again with BODY_WHOLE or BODY_OVERSIZE.
     */
    bool needs_body;
    /* The same for a signature or minting.h: hold up to SIGNING_BODY_MAX, then BODY_WHOLE. */
    bool signs_body;
    char rule[DECISION_RULE_SIZE]; /* "secret:NAME", "rule:ID", a RULE_ above, or empty */
    struct methods_text other_methods;

    /* Of a refusal. They quote only the method, the destination and, in a remedy, the path. */
    char message[DECISION_TEXT_SIZE]; /* safe to show the agent */
    char detail[DECISION_TEXT_SIZE];  /* for the operator alone */
    char remedy[DECISION_TEXT_SIZE];  /* a `coatcheck allow` command for a shell, or empty */

    /* Of an allowed request. */
    struct ask ask;
    bool mask_leaks;
    bool drop_cookies;
    bool is_metered;     /* one of its secrets has a rate, or a number of uses */
    bool judges_body;    /* under --require-json */
    bool minds_methods;  /* one more method, named in the body, could change this decision */
    bool may_mint;       /* but its query and body, as far as they are known, name no such call */
    bool reads_messages; /* of this WebSocket: decide again on each, with BODY_MESSAGE */
    struct address_permit permit;
    struct watched_slots watched_slots; /* the body is too long for them, and must not use them */
    const struct secret_record *stands_in_for; /* see stand_in.h; nothing is to be sent */
    struct swap_plan plan;                     /* for swap_apply, with the request's `message` */
    struct join joins[SWAPS_MAX];
    size_t join_count;
    /* The secrets in the plan, joined, or open to messages, each once: names for the record,
     * entries for a MATCHER_OWN. One that is joined never travels, so its entry has no value. */
    const char *secret_names[SWAPS_MAX];
    struct matcher_entry secrets[SWAPS_MAX];
    size_t secret_count;
    /* The response is to be read for tokens. */
    const struct capture_record *captures[DECISION_CAPTURES_MAX];
    size_t capture_count;
    struct realm_call realm;
    const char *token_of;            /* the secret whose registry's token is in the plan, or NULL */
    struct field_mask masked_fields; /* of the response: see minting_list.h */
};

/* The place of a secret among the decision's, or `secret_count` if it is not one of them. */
static inline size_t decision_find_secret(const struct decision *decision, const char *name)
{
    size_t i = 0;
    while (i < decision->secret_count && strcmp(decision->secret_names[i], name) != 0)
        i++;
    return i;
}

/* Whether the request goes where the secret `name`, live and granted to the agent, may go. */
bool decide_could_carry(const struct snapshot *snapshot, const struct agent *agent,
                        const struct policy_request *request, int64_t now_ms, const char *name);

/*
 * Whether a CONNECT is for a tunnel that is not inspected, and if so the decision on it. Where the
 * agent holds a secret or has a capture it is not, since such a tunnel could serve neither.
 */
bool decide_tunnel(const struct snapshot *snapshot, const struct agent *agent,
                   const struct destination *destination, struct decision *decision);

/* Whether the request would be held for a person. */
bool decide_asks(const struct snapshot *snapshot, const struct agent *agent,
                 const struct policy_request *request, int64_t now_ms);

/* The `minds_methods` that an earlier decision would have under `current`. */
bool decide_minds_methods(const struct snapshot *current, const struct agent *agent_before,
                          const struct policy_request *request, const struct decision *before,
                          int64_t now_ms);

/* Why the agent could make no request at all to this host, or REASON_NONE. It opens nothing. */
enum reason decide_name(const struct snapshot *snapshot, const struct agent *agent,
                        const struct host *host);

/* `agent` is one of `snapshot`. */
void decide(const struct snapshot *snapshot, const struct agent *agent,
            const struct policy_request *request, int64_t now_ms, struct decision *decision);
