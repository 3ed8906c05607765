/* One request under judgement, as the stages of a decision see it. For this folder only. */
#pragma once

#include "proxy/policy/eval/decide.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/path.h"
#include "proxy/policy/snapshot/snapshot.h"

struct inquiry {
    const struct snapshot *snapshot;
    const struct agent *agent;
    const struct policy_request *request;
    int64_t now_ms;
    struct request_methods methods;
    struct path path;
};

struct inquiry match_ctx_begin(const struct snapshot *snapshot, const struct agent *agent,
                               const struct policy_request *request, int64_t now_ms);
void match_ctx_end(struct inquiry *inquiry);

bool match_ctx_is_granted(const struct inquiry *inquiry, const struct credential *credential);
/* Why the secret cannot be used at present: it is paused or has expired. Else REASON_NONE. */
enum reason match_ctx_lapse(const struct inquiry *inquiry, const struct credential *credential);

/* Whether the secret may travel with the request's method. */
bool match_ctx_method_suits(const struct inquiry *inquiry, const struct credential *credential);
/* Whether the request, with its method, goes to a destination of the secret. */
enum match match_ctx_goes_to(struct inquiry *inquiry, const struct credential *credential);

/* Who gave the pass that the request has for an `ask`, or with NULL for --ask-unlisted; or NULL. */
const char *match_ctx_find_pass(const struct inquiry *inquiry, const struct rule_record *rule);
/* Whether the entry is an `ask` that covers the request, and for which it has no pass. */
bool match_ctx_is_held_by(struct inquiry *inquiry, const struct entry *entry);

/* What the agent's rules and grants say of the request. */
struct ruling {
    enum reason reason;
    const struct entry *entry; /* that decided; NULL if nothing matched */
    bool partly_open;          /* some path or method is allowed at this host and port */
    struct ask ask;
    bool watched;       /* only the agent's --watch lets it pass */
    bool minds_methods; /* see struct decision */
    bool mask_leaks;
    struct address_permit permit;
};

/* Adds what an entry that allows the request opens or relaxes. */
void ruling_take_switches(struct ruling *ruling, const struct entry *entry);

struct ruling match_ctx_apply_rules(struct inquiry *inquiry);
