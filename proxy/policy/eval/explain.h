/*
 * The words of the policy's refusals, all in one place. An injected agent will relay what it reads,
 * so a message never names a secret that the agent was not granted, and never advises widening a
 * secret or opening private addresses. The detail is the operator's, and says the rest.
 *
 * Each explain_ function but the last two fills in a refusal and returns false, so that a check can
 * end in `return explain_...(...)`.
 */
#pragma once

#include "proxy/policy/eval/grant_checks.h"

bool explain_malformed(struct decision *decision, const char *message);
bool explain_paused_agent(struct decision *decision);
bool explain_closed_tunnel(struct decision *decision);
bool explain_uncapturable(struct decision *decision, const char *problem);
bool explain_ambiguous_path(struct decision *decision);
bool explain_misdirected(struct decision *decision, const struct inquiry *inquiry,
                         const struct credential *credential);
bool explain_ruling(struct decision *decision, const struct inquiry *inquiry,
                    const struct ruling *ruling);
bool explain_not_granted(struct decision *decision, const struct inquiry *inquiry,
                         const struct credential *credential);
bool explain_lapse(struct decision *decision, const struct credential *credential);
bool explain_foreign(struct decision *decision, struct objection objection);
/* `problem` completes "The body ...". */
bool explain_body(struct decision *decision, enum reason reason, struct objection objection,
                  const char *problem);
bool explain_address(struct decision *decision, const struct inquiry *inquiry, const struct ip *ip);

bool explain_verdict(struct decision *decision, const struct kind_key *key,
                     struct kind_verdict verdict);

/* Sets the decision's `rule`. */
void explain_label(struct decision *decision, const struct entry *entry);
/* Sets the decision's `remedy`. A host that is partly open gets as narrow a rule as can be given.
 */
void explain_remedy(struct decision *decision, struct inquiry *inquiry, bool partly_open);
