/* The inside of an opened secret. For this folder only. */
#pragma once

#include "proxy/policy/kind/aws.h"
#include "proxy/policy/sealed/sealed.h"

enum {
    STEPS_MAX = 8, /* of one request */
    SEALED_TEXT_MAX = HTTP_HEAD_MAX,
};

struct reading;
struct step;

/* Each is in a file with its like, and has a row in processors.c. */
struct processor {
    const char *name;
    /* Reads its settings and the client's parameters into the step. */
    void (*read)(struct reading *reading, struct slice settings, struct step *step);
};

extern const struct processor inject_processor, hmac_processor, body_processor, oauth2_processor,
    oauth2_body_processor, sigv4_processor, jwt_processor, client_credentials_processor,
    github_app_processor;

/* What one processor will do to the request. All that it points to belongs to the `sealed`. */
struct step {
    char name[sizeof "sealed:01234567/client_credentials_processor"]; /* for the log */
    struct secret *value;
    struct secret *spare; /* guarded, but not used by this request; may be NULL */
    enum {
        BODY_IS_IGNORED,
        BODY_IS_SIGNED,
        BODY_IS_FILLED, /* the value goes where the placeholder stands */
        BODY_IS_REPLACED,
    } body_use;
    /* Edits the request. False without memory or room. NULL with BODY_IS_FILLED. */
    bool (*apply)(const struct step *step, struct signing *signing, struct buffer *new_body);
    /* May be NULL. */
    struct kind_verdict (*judge)(const struct step *step, const struct policy_request *request);

    union {
        struct {
            struct slice name, format;
            struct slice message; /* to be signed; with NULL data for the body */
        } header;
        struct slice placeholder;
        struct {
            struct secret *key_id;
            struct aws_claim claim;
        } aws;
        struct {
            struct slice client, subject, scopes, url;
        } grant;
    };
};

/* How a token in the answer is sealed again. */
struct mint {
    enum {
        MINT_NEVER,
        MINT_PERHAPS, /* a refresh token is sent */
        MINT_OAUTH,
        MINT_GITHUB,
    } kind;
    struct slice json;                                 /* of the secret that it is traded for */
    const struct secret *refresh_token, *access_token; /* those at hand; may be NULL */
    struct slice target;
    const struct destination *issuer;
};

struct sealed {
    struct step steps[STEPS_MAX];
    size_t step_count;
    bool lacks_hosts; /* one of the secrets does */
    struct mint mint;

    struct secret **kept;
    size_t kept_count;
};

/* One secret, being read. The first problem stays, so a reader goes on and looks once, at the end.
 */
struct reading {
    struct sealed *sealed;
    const struct sealed_request *request; /* NULL when a secret is only checked */
    struct slice json, parameters;
    const char *warning;
    struct sealed_problem *problem;
};

/* reading.c. What is absent, null or wrong comes back as NULL, or as a slice with NULL data. */
void reading_fail(struct reading *reading, enum reason reason, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* A copy that lasts as long as the `sealed`. */
struct slice reading_keep_text(struct reading *reading, const struct buffer *bytes);
/* As Go's decoder finds a member: in any case, and the last of several. It stays JSON. */
struct slice json_member(struct slice object, const char *name);
/* `opener` is `{` or `[`. */
struct slice reading_container(struct reading *reading, struct slice object, const char *name,
                               char opener);
struct slice reading_unquote(struct reading *reading, struct slice value, const char *name);
struct slice reading_text(struct reading *reading, struct slice object, const char *name);
struct slice reading_parameter(struct reading *reading, const char *name);
/* These must be there. Bytes are written in base64. */
struct secret *reading_secret(struct reading *reading, struct slice object, const char *name);
struct secret *reading_bytes(struct reading *reading, struct slice object, const char *name);
struct slice reading_required(struct reading *reading, struct slice object, const char *name);
/* The setting if it was sealed, which the client may then only repeat; else the parameter. */
struct slice reading_choice(struct reading *reading, struct slice settings, const char *name);
void reading_set_mint(struct reading *reading, struct mint mint);

/*
 * inject.c: appends `text` with the placeholders of these steps filled in. No value is searched for
 * a placeholder: the client chooses those, and could find a value out a byte at a time.
 */
void inject_fill(const struct step *steps, size_t count, struct slice text, struct buffer *out);

/* authoriser.c, hosts.c and processors.c */
void authoriser_check(struct reading *reading);
void hosts_check(struct reading *reading);
void processors_read(struct reading *reading, struct slice id);
/* The format has no scheme: a host with no port, or with 80, stands for HTTPS on 443. */
void hosts_format(const struct destination *destination, char text[static AUTHORITY_TEXT_SIZE]);
