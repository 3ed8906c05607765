/* A secret as it is stored. record.h says how records are used. */
#pragma once

#include "proxy/policy/model/login.h"
#include "proxy/policy/model/minted.h"
#include "proxy/policy/model/record.h"
#include "tokenizer/crypto/encrypt.h"

#define CAPTURED_PREFIX "captured."
/* With a preset's name, it holds what that preset's runs capture. No agent's name has a colon. */
#define LOGIN_HOLDER_PREFIX "preset:"

enum {
    /* A value that was replaced may well work still, so this many of them stay guarded. */
    OLD_VALUES_KEPT = 12
};

/* Of a secret that a capture made; else all zero. The first of its hosts is the endpoint. */
struct provenance {
    char *agent; /* the only one that holds it, or a preset */
    char *capture, *field;
    char *session;                   /* see deposit.h */
    struct text_list endpoint_slots; /* beside its slots, and toward the endpoint alone */
    int64_t issued_ms;               /* when its session last got a token */
};

struct secret_record {
    struct record record;
    char *kind;                    /* see kind/kind.h; NULL: static */
    struct text_list kind_options; /* NAME=VALUE */
    char *env;
    char *placeholder;
    struct text_list hosts; /* patterns */
    /* Patterns that a grant allows too. The secret is not for them: they take tokens of their own.
     */
    struct text_list companions;
    struct text_list slots;   /* empty: the credential headers */
    struct text_list methods; /* see methods.h; empty: all */
    int64_t expires_ms;       /* 0: never */
    int64_t rotated_ms;       /* 0: never */
    bool hosts_follow_kind;   /* they were made from `kind_options`, and change with those */
    bool allow_private;
    bool mask_leaks;
    bool allow_foreign;
    bool keep_cookies;
    bool guard_only;
    bool paused;
    char *rate;                    /* see rate.h; NULL: no limit */
    int64_t uses;                  /* in all; 0: no limit */
    struct text_list require_json; /* see requirement.h */
    struct text_list minting;      /* see minting_list.h; beside those of a built-in preset */
    char *preset;                  /* the name of the one that it was made from, or NULL */
    struct text_list returned_by;  /* see returns.h */
    struct text_list realms;       /* see realms.h */
    struct login login;
    struct provenance captured;
    struct minted minted;
    char *sealed_value;
    char *sealed_previous;           /* NULL before the first rotation */
    struct text_list sealed_earlier; /* the values before that one, the latest last */
};

/* A new secret, with a made placeholder and `env` after its name. Set `hosts`, then put it. */
MUST_CHECK bool secret_record_init(struct secret_record *secret, const char *name,
                                   const struct master_key *key, const struct secret *value,
                                   int64_t now_ms, struct error *error);
/* The same for any kind, which checks the value. */
MUST_CHECK bool secret_record_init_kind(struct secret_record *secret, const char *name,
                                        const char *kind, const struct master_key *key,
                                        const struct secret *given, int64_t now_ms,
                                        struct error *error);
void secret_record_release(struct secret_record *secret);

/* The present value becomes an old one, unless it is the given one already. */
MUST_CHECK bool secret_record_rotate(struct secret_record *secret, const struct master_key *key,
                                     const struct secret *given, int64_t now_ms,
                                     struct error *error);
size_t secret_record_count_old(const struct secret_record *secret);
/* The value of `age` rotations ago, where 0 is the present one. The caller frees it. */
MUST_CHECK struct secret *secret_record_open(const struct secret_record *secret, size_t age,
                                             const struct master_key *key, struct error *error);

MUST_CHECK bool secret_record_get(struct store_txn *txn, const char *name,
                                  struct secret_record *secret, struct error *error);
/* Adds or updates. A new secret under a name that is taken is an error. */
MUST_CHECK bool secret_record_put(struct store_txn *txn, const struct master_key *key,
                                  const struct secret_record *secret, struct error *error);
/* Also withdraws it from every agent. */
MUST_CHECK bool secret_record_delete(struct store_txn *txn, const char *name, struct error *error);

struct secret_records {
    struct secret_record *items;
    size_t count;
};

/* Those named, in that order. */
MUST_CHECK bool secret_records_get(struct store_txn *txn, const struct text_list *names,
                                   struct secret_records *secrets, struct error *error);
/* All, in order of name. */
MUST_CHECK bool secret_records_load(struct store_txn *txn, struct secret_records *secrets,
                                    struct error *error);
MUST_CHECK bool secret_records_load_captured(struct store_txn *txn, struct secret_records *secrets,
                                             struct error *error);
void secret_records_release(struct secret_records *secrets);
