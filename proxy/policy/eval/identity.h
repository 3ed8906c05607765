/* Who is asking. Cheap enough to run before every request, and constant-time in the key. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/base/reason.h"
#include "proxy/policy/snapshot/snapshot.h"

struct identity {
    enum reason reason;
    const struct agent *agent; /* NULL unless `reason` is REASON_NONE */
    /* No credentials were offered: the 407 is a bare challenge, which gets no audit record. */
    bool challenge_only;
    const char *name;    /* for the record: the existing agent that was claimed, or NULL */
    const char *subject; /* likewise, of an enrolled agent that is not merely claimed; or NULL */
    const char *message; /* static, for the client */
    const char *detail;  /* static, for the operator */
};

/* `authorization` is the value of Proxy-Authorization, with NULL data if there was none. */
struct identity identify(const struct snapshot *snapshot, struct slice authorization,
                         const struct ip *source, int64_t now_ms);

/*
 * For a client that has no way to offer a key. It is the agent named `vouched`, unless that is
 * NULL. Otherwise it is the only agent whose --from holds `source`; and if that agent has a key,
 * its --from must name that very address, since a range was never meant to be enough.
 *
 * An issued agent counts only at an address by which no admin's agent is known, so an issuer can
 * neither take over such an agent's traffic nor shut it out. An enrolled one never counts.
 */
struct identity identify_without_key(const struct snapshot *snapshot, const char *listener_agent,
                                     const struct ip *source, int64_t now_ms);

/*
 * For a client that has a sealed secret, and no agent's key. It is the keyless agent at `source`,
 * or else the bearer: an agent in no snapshot, with no grants, that the rules for all agents cover.
 */
struct identity identify_bearer(const struct snapshot *snapshot, const struct ip *source,
                                int64_t now_ms);
bool agent_is_bearer(const struct agent *agent);
/* The agent of that name in a later snapshot, or NULL. The bearer is the same in all. */
const struct agent *identify_again(const struct snapshot *snapshot, const struct agent *agent);
