/* A secret as it is stored. record.h says how records are used. */
#pragma once

#include "proxy/policy/model/login.h"
#include "proxy/policy/model/record.h"
#include "tokenizer/scan/matcher.h"

/*
 * What a secret has been traded for. It is a part of the secret's record, so every process of a
 * home has the same token, guards it, and observes the same pause after a failure.
 */

struct minted {
    int64_t revision; /* rises with every change of this struct */
    struct secret_list tokens;
    int64_t issued_ms, expires_ms; /* of the latest; it is void if that is 0 */
    int64_t doubted_ms;            /* when a 401 last led to a renewal */

    struct secret_list refresh_tokens; /* those that the endpoint gave */
    struct secret *refresh_root;       /* the operator's, from which they descend */

    int64_t failed_ms, retry_ms; /* of the last renewal, if it failed */
    char *problem;               /* for the operator */
};

bool minted_is_usable(const struct minted *minted, int64_t now_ms);
/* Whether a renewal has failed too lately for another. */
bool minted_is_backing_off(const struct minted *minted, int64_t now_ms);
/* Whether it is time to renew, which comes while the token is still usable. */
bool minted_is_due(const struct minted *minted, int64_t now_ms);
/* Whether a 401 may lead to a renewal. An agent can provoke one at will. */
bool minted_may_doubt(const struct minted *minted, int64_t now_ms);

/* The latest refresh token that descends from `root`, or else that. */
const struct secret *minted_refresh_token(const struct minted *minted, const struct secret *root);

/* How a renewal ended. All of it is borrowed. */
struct minted_outcome {
    int64_t revision; /* that it began with */
    bool doubted;
    const struct secret *token; /* NULL after a failure */
    int64_t lifetime_ms;
    const struct secret *refresh_token, *refresh_root; /* if the endpoint gave a new one */
    const char *problem;
    int64_t retry_after_ms; /* as the endpoint asked, or 0 */
};

MUST_CHECK bool minted_take_outcome(struct minted *minted, const struct minted_outcome *outcome,
                                    int64_t now_ms, struct error *error);

#define CAPTURED_PREFIX "captured."
/* With a preset's name, it holds what that preset's runs capture. No agent's name has a colon. */
#define LOGIN_HOLDER_PREFIX "preset:"

/* Of a secret that a capture made; else all zero. The first of its hosts is the endpoint. */
struct provenance {
    char *agent; /* the only one that holds it, or a preset */
    char *capture, *field;
    char *session;                   /* see state/tokens.c */
    struct text_list endpoint_slots; /* beside its slots, and toward the endpoint alone */
    int64_t issued_ms;               /* when its session last got a token */
};

struct secret_record {
    struct record record;
    char *kind;                    /* see kind.h; NULL: static */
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
    struct text_list actions;      /* globs: see action.h */
    char *token_budget;            /* see rate.h; NULL: no limit */
    struct text_list minting;      /* see minting_list.h; beside those of a built-in preset */
    char *preset;                  /* the name of the one that it was made from, or NULL */
    struct text_list returned_by;  /* see returned_by.h */
    struct text_list realms;       /* see realms.h */
    struct login login;
    struct provenance captured;
    struct minted minted;
    struct secret *value;
    struct secret_list old; /* the values that rotations have replaced */
};

/*
 * A new secret, with a made placeholder and `env` after its name. Its kind, for which NULL is the
 * static one, checks the value. Set `hosts` before it is stored.
 */
MUST_CHECK bool secret_record_init(struct secret_record *secret, const char *name, const char *kind,
                                   const struct secret *given, int64_t now_ms, struct error *error);
void secret_record_release(struct secret_record *secret);

/* After any change, since a token that was minted before it may allow more than is now meant. */
void secret_record_void_tokens(struct secret_record *secret);
/* The present value becomes an old one, unless it is the given one already. */
MUST_CHECK bool secret_record_rotate(struct secret_record *secret, const struct secret *given,
                                     int64_t now_ms, struct error *error);

/*
 * Visits what the leak guard looks for: the private parts of the value and of the old ones, and the
 * tokens that were minted. An entry borrows from the record, but its value lasts only for the call.
 */
typedef void guarded_visitor(void *context, const struct matcher_entry *entry);
MUST_CHECK bool secret_record_each_guarded(const struct secret_record *secret,
                                           guarded_visitor *visit, void *context,
                                           struct error *error);

extern const struct record_type secret_record_type;

struct secret_records {
    RECORD_ARRAY_OF(struct secret_record);
};

void secret_records_release(struct secret_records *secrets);

/* What a secret must satisfy before it is stored. No error quotes a value or a placeholder. */

/* By itself. */
MUST_CHECK bool secret_check(const struct secret_record *secret, struct error *error);
/* Beside another: neither's public text may give away or be taken for anything of the other's. */
MUST_CHECK bool secret_check_pair(const struct secret_record *secret,
                                  const struct secret_record *other, struct error *error);
