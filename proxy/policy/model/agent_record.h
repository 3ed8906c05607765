/* An agent as it is stored. record.h says how records are used. */
#pragma once

#include "proxy/policy/model/record.h"
#include "proxy/policy/model/secret_record.h"
#include "tokenizer/crypto/encrypt.h"

/* With an agent's name, it names that agent's key in findings. No secret's name has a colon. */
#define AGENT_KEY_PREFIX "agent:"

enum {
    AGENT_KEY_LENGTH = 48
};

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
    char *rate; /* see rate.h; NULL: no limit */
    char *sealed_key;
    struct text_list returned_by; /* see returns.h; for the secrets of its overlay */
    struct text_list passes;      /* see pass.h; they count only while `ask_unlisted` is set */
};

/* What becomes of a request that no rule covers, from the narrowest to the widest. */
enum unlisted {
    UNLISTED_REFUSED,
    UNLISTED_ASKED,
    UNLISTED_WATCHED,
};

enum unlisted agent_record_unlisted(const struct agent_record *agent);

/* A new agent, with a new key. */
MUST_CHECK bool agent_record_init(struct agent_record *agent, const char *name,
                                  const struct master_key *key, int64_t now_ms,
                                  struct error *error);
void agent_record_release(struct agent_record *agent);

/* Gives it a new key. */
MUST_CHECK bool agent_record_rotate(struct agent_record *agent, const struct master_key *key,
                                    struct error *error);
/* The agent's key, which needs no escaping in a URL. The caller frees it. */
MUST_CHECK struct secret *agent_record_open(const struct agent_record *agent,
                                            const struct master_key *key, struct error *error);

MUST_CHECK bool agent_record_get(struct store_txn *txn, const char *name,
                                 struct agent_record *agent, struct error *error);
/* Adds or updates. A new agent under a name that is taken is an error. */
MUST_CHECK bool agent_record_put(struct store_txn *txn, const struct agent_record *agent,
                                 struct error *error);
/* Also deletes the rules, captures and captured secrets that are for this agent alone. */
MUST_CHECK bool agent_record_delete(struct store_txn *txn, const char *name, struct error *error);

/* In order of name. */
struct agent_records {
    struct agent_record *items;
    size_t count;
};

MUST_CHECK bool agent_records_load(struct store_txn *txn, struct agent_records *agents,
                                   struct error *error);
void agent_records_release(struct agent_records *agents);

/* Whether the agent can hold its secrets together. `edited`, unless NULL, stands for its namesake.
 */
MUST_CHECK bool agent_record_check_grants(struct store_txn *txn, const struct agent_record *agent,
                                          const struct secret_record *edited, struct error *error);
