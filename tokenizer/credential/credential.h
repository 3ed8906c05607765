/*
 * The kinds of secret, and all that is done with their plaintext. A static secret is swapped in as
 * it is. The value of any other kind never travels: it signs the request, or is traded for a token.
 * Each kind is one `struct kind`, in a file of its own, with a row in credential.c.
 *
 * Nothing here does I/O or knows a record, and no error quotes a value. What needs a record or a
 * request is in proxy/policy/model/kind.h and proxy/policy/eval/kind_judge.h.
 */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/http_message.h"
#include "tokenizer/base/text_list.h"
#include "tokenizer/scan/watch.h"
#include "tokenizer/secret.h"

enum {
    KIND_PARTS_MAX = 4,
    KIND_OPTION_LENGTH_MAX = 2048,
    SIGNING_BODY_MAX = 100 * 1024 * 1024,
    SIGNING_FIELDS_MAX = 16,    /* that signers may add */
    TOKEN_TEXT_MAX = 64 * 1024, /* of each part of a token request, and of its answer */
};

struct secret_record;

/* A value as its kind has parsed it, with the secret's settings. */
struct kind_key {
    /* The caller sets these, and they are borrowed. */
    const struct kind *kind;
    const struct text_list *options; /* NAME=VALUE */
    const struct text_list *slots;
    const char *placeholder;
    const struct secret_record *record; /* for the caller's own use */

    /* credential_parse sets these, and the key owns them. */
    struct secret *parts[KIND_PARTS_MAX]; /* NULL where the value lacks one */
    const struct secret *refresh_token;   /* one of the parts, or NULL */
    char *token_url;    /* if the value names its token endpoint; the caller must check it */
    int64_t expires_ms; /* if the value itself says; else 0 */
};

/* A request at the moment of being sent. Start `text` as {0}. All else is borrowed. */
struct signing {
    struct http_head *head; /* the origin's copy, complete, with its target in origin form */
    struct slice body;      /* as it will be sent; all of it only if it was held for a signature */
    int64_t now_ms;
    bool body_is_whole;      /* it was held, and may differ from what the client sent */
    const char *secret_name; /* of the signer at work */
    struct watch *watch;     /* the exchange's */
    struct buffer text;
};

/* A POST to a token endpoint. The URL is public; the rest may hold secrets. */
struct token_request {
    struct buffer url, authorization, body;
    const char *type; /* of the body; a form unless the kind says otherwise */
};

/* Owns its secrets. Start it as {0}. */
struct token_answer {
    struct secret *token, *refresh_token;
    int64_t lifetime_ms;
};

/* An option of `secret add` and `secret edit`. The command line has its help. */
struct kind_option {
    const char *name;
    bool required;
    bool is_url; /* of a token endpoint, which the policy checks */
    bool (*check)(const char *value, struct error *error);
};

/* Every member but the name may be left out. */
struct kind {
    const char *name;
    const struct kind_option *options; /* ended by one with no name */
    const char *variable;              /* for the placeholder, unless --env says otherwise */
    const char *preset;                /* unless --preset says otherwise */
    const char *domain;                /* the vendor's, after a dot; see `struct vendor` */
    const char *const *slots;          /* ended by NULL; by default, the credential headers */
    bool placeholder_has_scope;        /* in a query, a slash and more may follow it */
    /* Its one slot is a header, which is set whether or not the placeholder stands there. */
    bool always_injects;
    /* Checks the options together, once each has passed by itself. */
    bool (*check_options)(const struct text_list *options, struct error *error);

    /* Names fields that are likely, but not certain, to be mixed up; or NULL. --as-is skips it. */
    const char *(*find_mistake)(struct slice given);
    /*
     * Appends a value that the operator gives, in the form that `read` takes, or refuses it. Stored
     * values never come here, so it may become stricter without locking anyone out.
     */
    bool (*accept)(struct slice given, struct buffer *value, struct error *error);
    /* Fills the key's parts, of which the first is private. By default the value is that part. */
    bool (*read)(const struct secret *value, struct kind_key *key, struct error *error);
    /* A bit for each part that the leak guard looks for. */
    unsigned private_parts;

    /* Appends a new placeholder. By default it is modelled on the first part. */
    bool (*make_placeholder)(struct buffer *out);
    /* Appends a line of NAME=VALUE for each variable that an agent needs beside the placeholder's.
     */
    void (*append_variables)(const struct text_list *options, const char *placeholder,
                             struct buffer *lines);
    /* The variable names a file for the agent, with the line that `append_login` gives. */
    const char *login_variable;
    void (*append_login)(const char *placeholder, struct buffer *line);

    /* With this, the value is traded for a token, which is swapped in for the placeholder. */
    bool (*request_token)(const struct kind_key *key, const struct secret *refresh_token,
                          int64_t now_ms, struct token_request *request, struct error *error);
    const char *token_member; /* of the answer */
    /* Where the agent's own SDK will ask for a token. The proxy answers that itself. */
    const char *(*sdk_token_url)(const struct text_list *options);

    /* With this, the value signs requests, which it edits. False without memory or room. */
    bool (*sign)(const struct kind_key *key, struct signing *signing);
    /* Masks what the whole body of a 403 repeats of the key in a form that the guard lacks. */
    void (*mask_refusal)(struct buffer *body);
};

extern const struct kind static_kind, hmac_kind, aws_kind, oauth2_kind, github_app_kind,
    google_kind;

/* NULL stands for the static kind. The error lists the kinds. */
MUST_CHECK const struct kind *kind_find(const char *name, struct error *error);

/* The values of an option, in order; NULL past the last. */
const char *kind_option_at(const struct text_list *options, const char *name, size_t index);
/* Whether the option has this value, or has none and so sets no limit. */
bool kind_option_admits(const struct text_list *options, const char *name, struct slice value);

/* What is to be stored for a value that an operator gives. The caller parses it, and frees it. */
MUST_CHECK struct secret *credential_accept(const struct kind *kind, const struct secret *given,
                                            struct error *error);
/* Release the key either way. */
MUST_CHECK bool credential_parse(struct kind_key *key, const struct secret *value,
                                 struct error *error);
void kind_key_release(struct kind_key *key);
/* The part with this index if there is one and it is private, else NULL. */
const struct secret *kind_key_private(const struct kind_key *key, size_t index);

/* Wipes what was kept. Fits SCOPED. */
void signing_release(struct signing *signing);
/* Copies what `value` holds. False if that buffer has failed, or there is no room. */
MUST_CHECK bool signing_set_field(struct signing *signing, struct slice name,
                                  const struct buffer *value);
/* An echo of a signature would let the agent repeat the request unseen, so it is masked. */
MUST_CHECK bool signing_note_signature(struct signing *signing, const struct buffer *value);

/* `refresh_token` is the latest, if the key has one. Release the request either way. */
MUST_CHECK bool credential_token_request(struct token_request *request, const struct kind_key *key,
                                         const struct secret *refresh_token, int64_t now_ms,
                                         struct error *error);
void token_request_release(struct token_request *request);
/* A failure may still yield a refresh token. The error quotes nothing of the body. */
MUST_CHECK bool credential_token_parse(struct token_answer *answer, const struct kind *kind,
                                       unsigned status, struct slice body, int64_t now_ms,
                                       struct error *error);
void token_answer_release(struct token_answer *answer);
