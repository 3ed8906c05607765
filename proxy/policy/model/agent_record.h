/* An agent as it is stored. record.h says how records are used. */
#pragma once

#include "proxy/policy/model/record.h"

/* With an agent's name, it names that agent's key in findings. No secret's name has a colon. */
#define AGENT_KEY_PREFIX "agent:"

/* With eight hex digits, it names the agent that a `run` makes for itself. */
#define EPHEMERAL_PREFIX "run-"

enum {
    AGENT_KEY_LENGTH = 48
};

/* Whoever brings a sealed secret. No agent that is stored can have this name or uid. */
#define SEALED_AGENT_NAME "(sealed)"
#define SEALED_AGENT_UID "sealed"

struct agent_record {
    struct record record;
    struct text_list secrets; /* the names of those granted */
    struct text_list sources; /* CIDR ranges; empty: anywhere */
    int64_t expires_ms;       /* 0: never */
    bool keyless;
    bool strict;       /* credentials that nobody registered are refused too */
    bool watch;        /* it may reach public hosts that no rule allows */
    bool ask_unlisted; /* a person is asked about those instead, even with `watch` */
    bool paused;
    char *rate;                   /* see rate.h; NULL: no limit */
    char *token_budget;           /* likewise */
    struct text_list actions;     /* globs: see action.h */
    bool records_steps;           /* with the arguments of each tool call */
    struct secret *key;           /* it needs no escaping in a URL */
    struct text_list returned_by; /* see returned_by.h; for the secrets of its overlay */
    struct text_list exemptions;  /* see exemption.h; they count only under `ask_unlisted` */

    /* An agent that an issuer or an identity made ends with that, and is removed once it expires.
     */
    char *issued_by;
    char *identity, *subject;
    /* The same for all agents of one subject and identity, which share their counts under it. */
    char *subject_uid;
    /* An operator has changed this enrolled agent, so its subject's next ones get its limits. */
    bool is_edited;
};

/* What becomes of a request that no rule covers, from the narrowest to the widest. */
enum unlisted {
    UNLISTED_REFUSED,
    UNLISTED_ASKED,
    UNLISTED_WATCHED,
};

enum unlisted agent_record_unlisted(const struct agent_record *agent);

bool agent_name_is_ephemeral(struct slice name);
/* Whether an issuer or an identity made it. */
bool agent_record_has_owner(const struct agent_record *agent);

/* A new agent, with a new key. */
MUST_CHECK bool agent_record_init(struct agent_record *agent, const char *name, int64_t now_ms,
                                  struct error *error);
void agent_record_release(struct agent_record *agent);

/* Gives it a new key. */
MUST_CHECK bool agent_record_rotate(struct agent_record *agent, struct error *error);

/* All that can be known without the store. */
MUST_CHECK bool agent_record_check(const struct agent_record *agent, struct error *error);
/* Only its addresses, rate, token budget and actions. */
MUST_CHECK bool agent_record_check_limits(const struct agent_record *agent, struct error *error);
/* Whether two texts spell one range of addresses. */
bool agent_sources_are_same(const char *a, const char *b);

extern const struct record_type agent_record_type;

struct agent_records {
    RECORD_ARRAY_OF(struct agent_record);
};

void agent_records_release(struct agent_records *agents);
