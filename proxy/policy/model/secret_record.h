/* A secret as it is stored. record.h says how records are used. */
#pragma once

#include "proxy/policy/model/login.h"
#include "proxy/policy/model/minted.h"
#include "proxy/policy/model/record.h"
#include "tokenizer/scan/matcher.h"

#define CAPTURED_PREFIX "captured."
/* With a preset's name, it holds what that preset's runs capture. No agent's name has a colon. */
#define LOGIN_HOLDER_PREFIX "preset:"

/* Of a secret that a capture made; else all zero. The first of its hosts is the endpoint. */
struct provenance {
    char *agent; /* the only one that holds it, or a preset */
    char *capture, *field;
    char *session;                   /* see capture_store.c */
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
