/*
 * The parts of a decision, which decide.c puts in order. Private to this folder. A check returns
 * true to go on, or fills in the refusal and returns false.
 */
#pragma once

#include "proxy/policy/eval/decide.h"
#include "proxy/policy/model/path.h"

/* match_ctx.c. One request under judgement, and what the rules say of it. */

struct match_ctx {
    const struct snapshot *snapshot;
    const struct agent *agent;
    const struct policy_request *request;
    int64_t now_ms;
    struct request_methods methods;
    struct path path;
};

struct match_ctx match_ctx_begin(const struct snapshot *snapshot, const struct agent *agent,
                                 const struct policy_request *request, int64_t now_ms);
void match_ctx_end(struct match_ctx *ctx);

/* Visits each rule and grant of the agent that covers the request's scheme, host and port. */
void match_ctx_visit(const struct match_ctx *ctx, entry_visitor *visit, void *context);
/* The same, and then the destinations of one secret of each capture. */
void match_ctx_visit_with_captured(const struct match_ctx *ctx, entry_visitor *visit,
                                   void *context);

/* NULL unless the agent still holds that very secret, which is one of an earlier snapshot. */
const struct credential *match_ctx_find_again(const struct match_ctx *ctx,
                                              const struct credential *before);
bool match_ctx_is_granted(const struct match_ctx *ctx, const struct credential *credential);
/* Why the secret cannot be used at present: it is paused or has expired. Else REASON_NONE. */
enum reason match_ctx_lapse(const struct match_ctx *ctx, const struct credential *credential);

/* Whether the secret may travel with the request's method. */
bool match_ctx_method_suits(const struct match_ctx *ctx, const struct credential *credential);
/* Whether the request, with its method, goes to a destination of the secret. */
enum match match_ctx_goes_to(struct match_ctx *ctx, const struct credential *credential);

/* Who exempted the request from an `ask`, or with no rule from --ask-unlisted; NULL if nobody. */
const char *match_ctx_find_exemption(const struct match_ctx *ctx, const struct rule_record *rule);
/* The first of the request's actions that a deny or an ask with --action is for, or NULL. */
const struct action *match_ctx_find_caught(const struct match_ctx *ctx,
                                           const struct rule_record *rule);
/* Whether the entry is an `ask` that covers the request, and for which it has no exemption. */
bool match_ctx_is_held_by(struct match_ctx *ctx, const struct entry *entry);

/* What the agent's rules and grants say of the request. */
struct ruling {
    enum reason reason;
    const struct entry *entry; /* that decided; NULL if nothing matched */
    bool partly_open;          /* some path or method is allowed at this host and port */
    struct ask ask;
    bool watched;           /* only the agent's --watch lets it pass */
    bool depends_on_method; /* see struct grant */
    bool mask_leaks;
    struct address_permit permit;
};

/* Adds what an entry that allows the request opens or relaxes. */
void ruling_take_switches(struct ruling *ruling, const struct entry *entry);

struct ruling match_ctx_apply_rules(struct match_ctx *ctx);

/*
 * placeholder_refs.c. The placeholders of a request that stand where a credential would: in a slot
 * of their secret, or in a credential header. Any other is plain text, and no business of the
 * policy.
 */

struct placeholder_ref {
    const struct credential *credential;
    const struct slot *slot; /* NULL in a credential header that is no slot of this secret */
    struct swap at;
    bool in_password; /* of Basic credentials */
};

struct placeholder_refs {
    struct placeholder_ref items[SWAPS_MAX];
    size_t count;
    bool overflowed;
};

/* Unless it is there already. */
void placeholder_refs_add(struct placeholder_refs *refs, struct placeholder_ref ref);

void placeholder_refs_add_from_head(struct placeholder_refs *refs, const struct snapshot *snapshot,
                                    const struct swap_message *message);

/* Adds those that stand in this one slot. False if the body is not JSON and the slot needs that. */
bool placeholder_refs_add_from_slot(struct placeholder_refs *refs, const struct snapshot *snapshot,
                                    const struct swap_message *message, const struct slot *slot);

/*
 * foreign.c. Finds someone else's credential where the slots do not show it: beside a placeholder
 * in a header, and in the query parameters that many servers accept in place of a header. `held` is
 * a secret that the agent holds for the destination. Without memory, each of these finds one.
 */

/* Whether it is what clients send for a variable that is empty or unset, and so no credential. */
bool foreign_is_blank(struct slice value);

/* In the field that holds this placeholder. */
bool foreign_is_beside(const struct snapshot *snapshot, const struct credential *held,
                       const struct field *field, const struct placeholder_ref *ref);

/* Whether a field with no placeholder lists a WebSocket's subprotocols, and no credential. */
bool foreign_only_names_protocols(const struct credential *held, const struct field *field,
                                  const struct placeholder_refs *refs);

/* The parameter of the target's query that holds one, as a static slot; or NULL. */
const struct slot *foreign_find_parameter(const struct snapshot *snapshot,
                                          const struct credential *held, struct slice target);

/*
 * grant_checks.c. What follows from the secrets that an agent holds for a request's destination:
 * their slots in the body must be read, and no one else's credential may stand in their slots.
 */

/* A slot of a held secret that has something to say about the request. Else `slot` is NULL. */
struct held_slot {
    const struct credential *credential;
    const struct slot *slot;
};

/* A body slot that applies to the request's content type. */
struct held_slot grants_need_body(struct match_ctx *ctx);
/* Lists the secrets that have such a slot in `grant->awaited`. */
void grants_list_awaited(struct match_ctx *ctx, struct grant *grant);

/* Whether the body is too long for its slots to be read. */
bool grants_body_is_long(const struct policy_request *request);
/* Lists every such slot, for a long body. False if they are too many. */
MUST_CHECK bool grants_list_body_slots(struct match_ctx *ctx, struct watched_slots *slots);

/* Visits, perhaps more than once, each held secret that has a slot in WebSocket messages. */
typedef void credential_visitor(void *context, const struct credential *credential);
void grants_visit_for_messages(struct match_ctx *ctx, credential_visitor *visit, void *context);

/* Adds what stands in such slots of a whole body. It returns a slot if the body is not JSON. */
struct held_slot grants_read_body(struct match_ctx *ctx, struct placeholder_refs *refs);

/*
 * A credential header or slot with no granted placeholder, or a place where foreign.c finds a
 * credential. The body counts once it is whole.
 */
struct held_slot grants_find_foreign(struct match_ctx *ctx, const struct placeholder_refs *refs);

/*
 * explain.c. The words of most of the policy's refusals. An injected agent will relay
 * what it reads, so a message never names a secret that the agent was not granted, and never
 * advises widening a secret or opening private addresses. The detail is the operator's, and says
 * the rest.
 *
 * Each function here that returns a bool fills in a refusal and returns false, so that a check can
 * end with it.
 */

/* Writes the agent's message, which then serves the operator too unless a detail is written. */
bool explain(struct decision *decision, enum reason reason, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* The format completes "The action KIND:NAME ...". */
bool explain_action(struct decision *decision, enum reason reason, const struct action *action,
                    const char *format, ...) PRINTF_LIKE(4, 5);
bool explain_uncapturable(struct decision *decision, const char *problem);
bool explain_ambiguous_path(struct decision *decision);
bool explain_misdirected(struct decision *decision, const struct match_ctx *ctx,
                         const struct credential *credential);
bool explain_ruling(struct decision *decision, const struct match_ctx *ctx,
                    const struct ruling *ruling);
bool explain_not_granted(struct decision *decision, const struct match_ctx *ctx,
                         const struct credential *credential);
bool explain_lapse(struct decision *decision, const struct credential *credential);
bool explain_foreign(struct decision *decision, struct held_slot held);
/* `problem` completes "The body ...". */
bool explain_body(struct decision *decision, enum reason reason, struct held_slot held,
                  const char *problem);
bool explain_address(struct decision *decision, const struct match_ctx *ctx, const struct ip *ip);

/* Writes one of a refusal's texts, which is cut if it is too long. */
void explain_write(char text[static DECISION_TEXT_SIZE], const char *format, ...) PRINTF_LIKE(2, 3);
/* With the same words for the agent and the operator. */
bool explain_plainly(struct decision *decision, enum reason reason, const char *message);

/* These set the decision's `rule`. */
void explain_label(struct decision *decision, const struct entry *entry);
void explain_label_secret(struct decision *decision, const struct secret_record *secret);
void explain_label_ask(struct decision *decision, struct ask ask);
/* Sets the `remedy`. A host that is partly open gets as narrow a rule as can be given. */
void explain_remedy(struct decision *decision, struct match_ctx *ctx, bool partly_open);

/* captures.c. The captures that a request goes to, and the secrets that they have stored. */

/* Whether the agent has a capture on this host and port, whatever the scheme and the path. */
bool captures_cover(const struct snapshot *snapshot, const struct agent *agent,
                    const struct destination *destination);

/* Whether the request goes to the endpoint of one of the agent's captures, however it is read. */
bool captures_take_request(struct match_ctx *ctx);
/* Notes in the decision the captures that the request goes to. False if that refuses it. */
MUST_CHECK bool captures_decide(struct match_ctx *ctx, struct decision *decision);
/* Whether the request goes to a capture that was added after it was decided. */
bool captures_were_added(struct match_ctx *ctx, const struct grant *grant);

/* False only for a slot that a captured secret has at its endpoint, in a request to elsewhere. */
bool captures_open_slot(struct match_ctx *ctx, const struct credential *credential,
                        const struct slot *slot);

/*
 * body_rules.c. Which lists of --require-json bind a request. It must meet that of each secret that
 * it carries, and if rules with such a list cover it, that of one of them. No plainer rule or grant
 * lifts that.
 */

/* Of a request that is otherwise allowed. It may ask for the body; false for a refusal. */
bool body_rules_judge(struct match_ctx *ctx, struct decision *decision);

/* Of the lists that bind the request. It is 0 if none does. */
uint64_t body_rules_digest(struct match_ctx *ctx, const struct grant *grant);

/*
 * action_rules.c. Judges the actions of a request that is otherwise allowed, and carries the
 * secrets of `grant`. False for a refusal. A fetch that needs a person's yes sets `ask`.
 */
MUST_CHECK bool action_rules_judge(struct match_ctx *ctx, const struct grant *grant,
                                   struct decision *decision, struct ask *ask);

/* minting.c. Refuses the calls that would give an agent a credential of its own. */

/* For a decision that allows the request so far. False, with the refusal filled in, if it mints. */
MUST_CHECK bool minting_judge(struct match_ctx *ctx, struct decision *decision);

/* realms.c. */

/* Sets the `realm` of a decision that allows the request so far. False if that refuses it. */
MUST_CHECK bool realms_decide(struct match_ctx *ctx, struct decision *decision);
/* To the refusal of a secret that was sent to its realm, adds how to make that a destination. */
void realms_advise(struct match_ctx *ctx, const struct credential *credential,
                   struct decision *decision);
