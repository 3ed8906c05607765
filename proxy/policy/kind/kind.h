/*
 * The kinds of secret. A static one is swapped in as it is. The value of any other never travels:
 * it signs the request, or is traded for a token. Each kind is one `struct kind`, in a file of its
 * own, with a row in kind.c. Every member but the name may be left out.
 */
#pragma once

#include "proxy/base/reason.h"
#include "proxy/policy/model/secret_record.h"

enum {
    KIND_PARTS_MAX = 4
};

struct kind_key;
struct minter;
struct policy_request;
struct signing;

/* An option of `secret add` and `secret edit`; proxy/cli/secret_kind.c has its help. */
struct kind_option {
    const char *name;
    bool required;
    bool (*check)(const char *value, struct error *error);
    /* Only for a value that a command adds. A stored one may be older than what this knows. */
    bool (*check_new)(const struct secret_record *secret, const char *value, struct error *error);
    /* A second value that is stored where this one is typed; else empty. */
    struct slice (*implies)(const char *value);
};

/* What a kind says of a request that would use one of its secrets. */
struct kind_verdict {
    enum reason reason;  /* REASON_NONE: it may go on */
    const char *message; /* of a refusal; static text for the agent */
    /* Hold all of the body. If there is one, the request is judged again with BODY_WHOLE. */
    bool signs_body;
    bool signs_masked_body; /* the same, but only where a leak would be masked */
    bool masks_leaks;       /* as --on-leak mask does */
};

struct kind {
    const char *name;
    const struct kind_option *options; /* ended by one with no name */
    const char *variable;              /* for the placeholder, unless --env says otherwise */
    const char *preset;                /* unless --preset says otherwise */
    const char *domain;                /* the vendor's, after a dot; see `struct vendor` */
    const char *const *slots;          /* ended by NULL; by default, the credential headers */
    bool placeholder_has_scope;        /* in a query, a slash and more may follow it */

    /* Names fields that are likely, but not certain, to be mixed up; or NULL. --as-is skips it. */
    const char *(*find_slip)(struct slice given);
    /* Appends a value that the operator gives, in the form that `read` takes, or refuses it. Stored
     * values never come here, so it may be stricter than it once was. No error may quote it. */
    bool (*accept)(struct slice given, struct buffer *value, struct error *error);
    /* Checks a value, and fills the key's parts, of which the first is private. No error may quote
     * the value. By default the value is the one part. */
    bool (*read)(const struct secret *value, struct kind_key *key, struct error *error);
    /* A bit for each part that the leak guard looks for. */
    unsigned private_parts;
    /* Checks the settings together, once each option has passed by itself. */
    bool (*check)(const struct secret_record *secret, struct error *error);
    /* The destinations that follow from the options, for a secret that is given no --host. */
    bool (*list_hosts)(const struct secret_record *secret, struct text_list *hosts,
                       struct error *error);

    /* Appends a new placeholder. By default it is modelled on the first part. */
    bool (*make_placeholder)(struct buffer *out);
    /* Adds NAME=VALUE for each variable that an agent needs beside the placeholder's. */
    bool (*add_variables)(const struct secret_record *secret, struct text_list *variables);
    /* The variable names a file for the agent, with the line that `write_login` appends. */
    const char *login_variable;
    void (*write_login)(const struct secret_record *secret, struct buffer *line);

    /* The value is traded for a token, which is swapped in where the placeholder stands. */
    const struct minter *minter;

    /* Its one slot is a header, which is set whether or not the placeholder stands there. */
    bool joins_unasked;
    /* A pure function, like decide(), which calls it last. */
    struct kind_verdict (*judge)(const struct kind_key *key, const struct policy_request *request,
                                 int64_t now_ms);
    /* Edits the request that is about to be sent. False without memory. */
    bool (*sign)(const struct kind_key *key, struct signing *signing);
    /* Paints what the whole body of a 403 repeats of the key in a form that the guard lacks. */
    void (*mask_refusal)(struct buffer *body);
};

/* A value as its kind has read it. It owns the parts, and borrows the record. */
struct kind_key {
    const struct kind *kind;
    const struct secret_record *record;
    struct secret *parts[KIND_PARTS_MAX]; /* NULL where the value lacks one */
    int64_t expires_ms;                   /* if the value itself says; else 0 */
};

extern const struct kind static_kind, hmac_kind, aws_kind, oauth2_kind, github_app_kind,
    google_kind;

/* NULL stands for the static kind. The error lists the kinds. */
MUST_CHECK const struct kind *kind_find(const char *name, struct error *error);
/* A record names only a kind that exists, once it has been put or is in a snapshot. */
const struct kind *kind_of(const struct secret_record *secret);

/* Checks the record's kind and its options. */
MUST_CHECK bool kind_check(const struct secret_record *secret, struct error *error);
/* Only each option by itself. */
MUST_CHECK bool kind_check_options(const struct secret_record *secret, struct error *error);
/* Of those, the ones that are not among `stored`, by their `check_new`. */
MUST_CHECK bool kind_check_new_options(const struct secret_record *secret,
                                       const struct text_list *stored, struct error *error);
/* Adds a value as a person typed it. False without memory. */
MUST_CHECK bool kind_add_option(struct secret_record *secret, const char *name, const char *value);
/* The values of an option, in order; NULL past the last. */
const char *kind_option_at(const struct secret_record *secret, const char *name, size_t index);
/* Whether the option has this value, or has none and so sets no limit. */
bool kind_option_admits(const struct secret_record *secret, const char *name, struct slice value);

/* What is to be stored for a new value, which the caller frees. One that has expired is refused. */
MUST_CHECK struct secret *kind_accept(const struct secret_record *secret,
                                      const struct secret *given, int64_t now_ms,
                                      struct error *error);
/* When the stored value says that it expires; 0 if it does not say, or cannot be read. */
int64_t kind_value_expiry_ms(const struct secret_record *secret);

/* Release the key either way. */
MUST_CHECK bool kind_key_read(struct kind_key *key, const struct secret_record *secret,
                              const struct secret *value, struct error *error);
void kind_key_release(struct kind_key *key);
/* The part with this index if there is one and it is private, else NULL. */
const struct secret *kind_key_private(const struct kind_key *key, size_t index);

/* For `accept`. The error says what the text is, if it is not a JSON object. */
MUST_CHECK bool kind_check_object(struct slice text, struct error *error);
/* For `accept`: appends a private key, given in any form, as PEM that can sign. */
MUST_CHECK bool kind_accept_private_key(struct slice given, struct buffer *value,
                                        struct error *error);

/* The value at `pointer` as it is written, quotes and all. Empty if there is none, or no JSON. */
struct slice kind_find_member(struct slice json, const char *pointer);
/* A number above zero at `pointer`, in quotes or not. 0 for anything else. */
double kind_find_number(struct slice json, const char *pointer);
/* A time at `pointer`: RFC 3339, or seconds or milliseconds since 1970. 0 for anything else. */
int64_t kind_find_moment_ms(struct slice json, const char *pointer);

/* For `read`: the string that a JSON object has under `name`. `*part` stays NULL if it has none. */
MUST_CHECK bool kind_read_member(const struct secret *value, const char *name, bool required,
                                 struct secret **part, struct error *error);
