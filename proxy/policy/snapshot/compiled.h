/*
 * Records made ready for decisions: parsed, checked and with their keys read. Each is made from its
 * own record alone and never changes, so snapshots, threads and exchanges share it by counting.
 */
#pragma once

#include <stdatomic.h>

#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/cidr.h"
#include "proxy/policy/model/kind.h"
#include "proxy/policy/model/minting_list.h"
#include "proxy/policy/model/rule_record.h"
#include "proxy/policy/model/secret_record.h"
#include "tokenizer/swap/slot.h"

enum {
    GROUP_SIZE = 16
};

/* Each struct below begins with this, and then its record. */
struct compiled {
    atomic_size_t references;
    const struct record_type *type;
    size_t overlay_rank; /* 0 for a stored record; else its place in the overlay, from 1 */
    /* What the leak guard looks for. It owns the values, and is their `owner`. */
    struct matcher_entry *guarded;
    size_t guarded_count;
    bool has_short_part;
};

/* A rule, or one destination of a secret. */
struct entry {
    struct pattern pattern;
    const struct rule_record *rule; /* exactly one of these two is set */
    const struct credential *credential;
    bool is_companion; /* of the secret, which does not go there */
    bool is_implied;   /* see rule_record_implied */
};

/* A secret, ready for use. */
struct credential {
    struct compiled base;
    struct secret_record own;
    const struct secret_record *record; /* it points to `own` */
    struct kind_key key;
    struct slice placeholder;
    struct entry *entries; /* one for each of the record's hosts, then of its companions */
    size_t entry_count;
    const struct slot *slots;
    size_t slot_count;
    struct slot *named_slots; /* what `slots` points to, unless those are the defaults */
    struct minting_list minting;
    /* Secrets that differ only in name, value, expiry and limits have the same digest here. */
    unsigned char group[GROUP_SIZE];
    /* The token endpoint that the proxy answers for itself. The port is 0 if there is none. */
    struct destination token_endpoint;
    struct slice token_path;
};

struct agent {
    struct compiled base;
    struct agent_record own;
    const struct agent_record *record;   /* it points to `own` */
    char *key_name;                      /* in findings */
    struct cidr *sources;                /* one for each of the record's */
    const char **granted;                /* the record's `secrets`, sorted */
    const char *login_holder;            /* see overlay.h; NULL for most */
    const struct text_list *run_actions; /* likewise: the limit of its `run` */
};

struct rule {
    struct compiled base;
    struct rule_record own;
    struct entry *entries; /* its own pattern, then those that it implies */
    size_t entry_count;
};

struct capture {
    struct compiled base;
    struct capture_record own;
    struct pattern pattern;
};

/* With one reference and a zeroed record. Fill that in, and then compile it. NULL without memory.
 */
MUST_CHECK struct compiled *compiled_new(const struct record_type *type);
MUST_CHECK bool compile(struct compiled *compiled, struct error *error);
struct record *compiled_record(const struct compiled *compiled);
/* Of a record that a snapshot gave out. */
const struct compiled *compiled_of(const struct record *record);

/* They take any of the structs above, and accept NULL. */
void compiled_retain(const void *compiled);
void compiled_release(const void *compiled);

const struct agent_record *agent_record_of(const struct agent *agent);
const char *agent_name(const struct agent *agent);
const struct secret *agent_key(const struct agent *agent);
/* Whether it is granted the secret, or the secret was captured for it. */
bool agent_holds(const struct agent *agent, const struct secret_record *secret);
/* NULL stands for a client whose listener vouches for it. */
bool agent_may_come_from(const struct agent *agent, const struct ip *ip);
