/*
 * What happens to one request: a pure function of the policy, the agent, the request and the time.
 *
 * The caller has already identified the agent, checked the request's form, and scanned its head for
 * real secrets; those refusals come first.
 */
#pragma once

#include "proxy/base/reason.h"
#include "proxy/policy/eval/address_guard.h"
#include "proxy/policy/eval/realms.h"
#include "proxy/policy/eval/slot_watch.h"
#include "proxy/policy/model/action.h"
#include "proxy/policy/model/kind.h"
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
    bool ignores_watch;     /* asks what would happen without --watch and --ask-unlisted */
    bool ignores_own_limit; /* likewise, without the --action of the agent itself */
    struct slice method;
    const struct destination *destination;
    /* The target is in origin form or `*`. The fields are without the hop-by-hop ones. */
    struct swap_message message;
    enum body_state body;
    /* What has been seen of the body so far. */
    bool has_content;        /* a byte or a trailer; it matters where methods_only_reads */
    uint64_t body_overrides; /* see override.h */
    struct action_span actions;
    enum sealed_reach sealed;
    const struct text_list *supposed_secrets; /* see decide_as_carrying; mostly NULL */
};

/* A secret that is not static, and so enters the request in its kind's own way. */
struct injection {
    const struct kind_key *key;
    struct swap at; /* where its placeholder stands, with no value; of no length if it is absent */
};

/* Whether a request needs a person's yes, and why. */
struct ask {
    enum {
        ASK_NONE,
        ASK_HOLDS,  /* send nothing until a person says yes */
        ASK_EXEMPT, /* a person has said yes for a time: see exemption.h */
    } state;
    const struct rule_record *rule; /* NULL if it is the agent's --ask-unlisted that asks */
    const char *person;             /* who gave the exemption; may be empty */
    int64_t end_ms;                 /* when that would run out */
    size_t fetch; /* if it is a fetched host that asks, that action's place, from 1; else 0 */
};

/*
 * Why a request is refused. The texts are written only then. They quote only the method, the
 * destination and, in a remedy, the path.
 */
struct refusal {
    enum reason reason;               /* REASON_NONE: allowed */
    char message[DECISION_TEXT_SIZE]; /* safe to show the agent */
    char detail[DECISION_TEXT_SIZE];  /* for the operator alone; if empty, the message serves */
    char remedy[DECISION_TEXT_SIZE];  /* a `coatcheck allow` command for a shell, or empty */
};

/*
 * What an allowed request may do, and the records that it was allowed under. These are borrowed
 * from the snapshot until grant_retain, after which the grant needs no snapshot.
 */
struct grant {
    struct ask ask;
    struct address_permit permit;
    bool mask_leaks;
    bool drop_cookies;
    const struct secret_record *token_reply_for; /* the proxy answers for it; nothing is sent */
    /*
     * The secrets that are swapped in, injected or open to messages, each once. One that is
     * injected never travels, so its entry has no value. A sealed one has no credential.
     */
    size_t secret_count, capture_count;
    const char *secret_names[SWAPS_MAX];
    struct matcher_entry secrets[SWAPS_MAX];
    const struct credential *credentials[SWAPS_MAX];
    /* The response is to be read for their tokens. */
    const struct capture_record *captures[DECISION_CAPTURES_MAX];

    const struct agent *agent;
    /* Those for whose slots the body is being held, as far as there is room; then NULL. */
    const struct credential *awaited[SWAPS_MAX];
    uint64_t body_rules;     /* a digest of the --require-json that bind it, or 0 */
    bool is_metered;         /* one of its secrets has a rate, or a number of uses */
    bool depends_on_method;  /* one more method, named in the body, could change the decision */
    bool reads_messages;     /* of this WebSocket: decide again on each, with BODY_MESSAGE */
    unsigned bound_families; /* of actions, on which the outcome may depend */
    bool has_token_budget;   /* its agent or one of its secrets */
    struct realm_call realm;
    const char *token_of;            /* the secret whose registry's token is in the plan, or NULL */
    struct field_mask masked_fields; /* of the response: see minting_list.h */
};

/* It owns nothing. Whatever it points to, but for `watched_slots`, lives as long as its grant. */
struct decision {
    struct refusal refusal;        /* first, so that clearing a decision can leave out its texts */
    char rule[DECISION_RULE_SIZE]; /* "secret:NAME", "rule:ID", a RULE_ above, or empty */
    struct methods_text other_methods;
    struct request_methods methods; /* that a server might take it for */
    bool replaces_path;             /* it names another path too */

    /*
     * Nothing in the head refuses the request, but a slot is in the body: send nothing yet, hold
     * the body, and decide again with BODY_WHOLE or BODY_OVERSIZE.
     */
    bool needs_body;
    /* The same for a signature or a minting call: hold up to SIGNING_BODY_MAX, then BODY_WHOLE. */
    bool signs_body;
    bool judges_body;     /* under --require-json */
    bool is_about_action; /* the refusal is of one of the request's actions */
    bool may_mint;        /* but its query and body, as far as they are known, name no such call */
    struct watched_slots watched_slots; /* the body is too long for them, and must not use them */

    struct grant grant;

    /* Where the secrets go. Minted tokens are not here, since they come after the decision. */
    struct swap_plan plan; /* for swap_apply, with the request's `message` */
    struct injection injections[SWAPS_MAX];
    size_t injection_count;
};

/* Makes it allow nothing in particular and refuse nothing, as {0} would at twice the cost. */
void decision_clear(struct decision *decision);
/* The place of a secret among the grant's, or `secret_count` if it is not one of them. */
size_t grant_find_secret(const struct grant *grant, const char *name);

/* `https://host`, with the port if it is not the scheme's own. */
struct origin_text {
    char text[AUTHORITY_TEXT_SIZE + sizeof "https://"];
};

struct origin_text origin_text_of(const struct destination *destination);

/* Whether the request goes where the secret `name`, live and granted to the agent, may go. */
bool decide_could_carry(const struct snapshot *snapshot, const struct agent *agent,
                        const struct policy_request *request, int64_t now_ms, const char *name);

/*
 * Whether a CONNECT is for a tunnel that is not inspected, and if so the decision on it. Where the
 * agent holds a secret or has a capture it is not, since such a tunnel could serve neither.
 */
bool decide_tunnel(const struct snapshot *snapshot, const struct agent *agent,
                   const struct destination *destination, struct decision *decision);

/* Whether a request that has `grant` would be held for a person under `current`. */
bool decide_asks(const struct snapshot *current, const struct grant *grant,
                 const struct policy_request *request, int64_t now_ms);

/* The `depends_on_method` that an earlier grant would have under `current`. */
bool decide_depends_on_method(const struct snapshot *current, const struct grant *grant,
                              const struct policy_request *request, int64_t now_ms);

/* Why the agent could make no request at all to this host, or REASON_NONE. It opens nothing. */
enum reason decide_name(const struct snapshot *snapshot, const struct agent *agent,
                        const struct host *host);

/* `agent` is one of `snapshot`. */
void decide(const struct snapshot *snapshot, const struct agent *agent,
            const struct policy_request *request, int64_t now_ms, struct decision *decision);

/* For a question with no traffic: the --action limits of these secrets bind too. */
void decide_as_carrying(const struct snapshot *snapshot, const struct agent *agent,
                        const struct policy_request *request, int64_t now_ms,
                        const struct text_list *secret_names, struct decision *decision);

/*
 * Judges only the actions of a request that has `grant`, as they come to light. Of the decision it
 * sets the refusal, the rule, and in the grant `bound_families`, `has_token_budget` and an `ask`
 * that is due to these actions.
 */
void decide_actions(const struct snapshot *current, const struct grant *grant,
                    const struct policy_request *request, int64_t now_ms,
                    struct decision *decision);

/*
 * Amends the decision on a held body, whose head got the grant `before`. The agent chose how long
 * the body took, and gains nothing from what left the policy meanwhile: an ask still holds the
 * request, and a withdrawn secret's placeholder is refused as it would have been in its slot. So is
 * a body that has proved too long to be searched for one.
 */
void decide_carry_over(const struct snapshot *current, const struct grant *before,
                       const struct policy_request *request, struct decision *decision);

/* reauthorize.c: a request that outlasts the snapshot which allowed it. */

/* Keeps the grant's records alive until grant_release, after which it must be cleared. */
void grant_retain(const struct grant *grant);
void grant_release(const struct grant *grant);

/*
 * REASON_NONE, or why the request must end under `current`, which may be the snapshot that allowed
 * it: the agent is removed, expired, has a new key or lost this source; a secret that it used is
 * removed, expired or withdrawn; or the rules no longer allow it. Rotating a secret ends nothing.
 * `source` is NULL if the listener vouches for the client. The request's body is not read.
 */
enum reason reauthorize(const struct snapshot *current, const struct grant *grant,
                        const struct policy_request *request, const struct ip *source,
                        int64_t now_ms);

/* Adds the uids of the `ask` rules that hold a request as it begins to wait. */
MUST_CHECK bool asks_list(const struct snapshot *current, const struct grant *grant,
                          const struct policy_request *request, int64_t now_ms,
                          struct text_list *uids);
/*
 * If a person has since given an exemption from all that held the request, and nothing else holds
 * it now, this is who gave one, borrowed from `current`. Otherwise it is NULL: a rule that is gone
 * has no exemption, so no change of the policy can take a person's place.
 */
const char *asks_find_exemption(const struct snapshot *current, const struct grant *grant,
                                const struct policy_request *request, int64_t now_ms,
                                const struct text_list *uids);
