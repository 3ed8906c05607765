/*
 * A workload keeps its token, so it could shed what an operator has put on its agent by enrolling
 * again. So for as long as such an agent lives, the subject's new agents get the same.
 *
 * Only what an operator did is handed on: the limits of an agent that was edited, and the rules
 * that were added to one. What an agent got from its identity, or inherited itself, is not.
 * Otherwise a subject whose agents overlap would keep its first limits for ever, whatever became of
 * the identity. Nothing is lost by that, since a workload can always wait for its agents to end.
 *
 * `siblings` are the subject's live agents.
 */
#pragma once

#include "proxy/admin/internal.h"

/* For a change of an agent: warns if it is enrolled, and its subject has others that go on. */
MUST_CHECK bool warn_of_siblings(struct batch *batch, const struct batch_entry *entry);

/*
 * Brings an agent within the limits of another, its secrets aside. False without memory. `emptied`
 * gets NULL, or the option of which nothing is left. That would read as no limit at all, so such an
 * agent must not be stored.
 */
MUST_CHECK bool narrow_limits(struct agent_record *agent, const struct agent_record *limits,
                              const char **emptied);
/* Narrows the new agent. It fails with ADMIN_DENIED if no setting is within both of two limits. */
MUST_CHECK bool inherit_limits(struct batch *batch, struct agent_record *heir,
                               const struct agent_records *siblings);
/* Adds its rules to the batch, and the ids of their originals to `originals`. */
MUST_CHECK bool inherit_rules(struct batch *batch, const struct agent_record *heir,
                              const struct agent_records *siblings, struct text_list *originals);
