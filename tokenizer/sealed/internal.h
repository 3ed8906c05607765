/* The inside of an opened secret, and the parser that reads one. */
#pragma once

#include "tokenizer/sealed/sealed.h"
#include "tokenizer/secret_private.h"

enum {
    SEALED_TEXT_MAX = HTTP_HEAD_MAX
};

/* What one processor will do to the request. All that it points to belongs to the `sealed`. */
struct sealed_step {
    char name[sizeof "sealed:01234567/client_credentials_processor"]; /* for the log */
    struct secret *value;
    struct secret *spare; /* guarded, but not used by this request; may be NULL */
    enum sealed_body_use body_use;
    /* Edits the request. False without memory or room. NULL with SEALED_BODY_FILLED. */
    bool (*apply)(const struct sealed_step *step, struct signing *signing, struct buffer *new_body);
    bool signs_for_aws;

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
struct sealed_mint {
    enum {
        MINT_NEVER,
        MINT_PERHAPS, /* a refresh token is sent */
        MINT_OAUTH,
        MINT_GITHUB,
    } kind;
    struct slice json;                                 /* of the secret that it is traded for */
    const struct secret *refresh_token, *access_token; /* those at hand; may be NULL */
    struct slice target;
    struct slice issuer; /* its host */
};

struct sealed {
    struct sealed_step steps[SEALED_STEPS_MAX];
    size_t step_count;
    bool lacks_hosts; /* one of the secrets does */
    struct sealed_mint mint;

    struct secret **kept; /* all that the parser copied */
    size_t kept_count;
};

/* One secret, being read. The first error stays, so a caller goes on and looks once, at the end. */
struct sealed_parser {
    struct sealed *sealed;
    const struct sealed_policy *policy;
    const struct sealed_use *request; /* NULL when a secret is only checked */
    struct slice json, parameters;
    const char *warning;
    struct sealed_error *error;
};

/* What is absent, null or wrong comes back as NULL, or as a slice with NULL data. */
void parser_fail(struct sealed_parser *parser, enum sealed_fault fault, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* A copy that lasts as long as the `sealed`. */
struct slice parser_keep_text(struct sealed_parser *parser, const struct buffer *bytes);
/* The last value at a JSON pointer. */
struct slice parser_find(struct slice json, const char *pointer);
/* Finds a member as Go's decoder does: in any case, and the last of several. It stays JSON. */
struct slice parser_member(struct slice object, const char *name);
/* `opener` is `{` or `[`. */
struct slice parser_container(struct sealed_parser *parser, struct slice object, const char *name,
                              char opener);
struct slice parser_unquote(struct sealed_parser *parser, struct slice value, const char *name);
struct slice parser_text(struct sealed_parser *parser, struct slice object, const char *name);
struct slice parser_parameter(struct sealed_parser *parser, const char *name);
/* These must be there. Bytes are written in base64. */
struct secret *parser_secret(struct sealed_parser *parser, struct slice object, const char *name);
struct secret *parser_bytes(struct sealed_parser *parser, struct slice object, const char *name);
struct slice parser_required(struct sealed_parser *parser, struct slice object, const char *name);
/* The setting if it was sealed, which the client may then only repeat; else the parameter. */
struct slice parser_choice(struct sealed_parser *parser, struct slice settings, const char *name);

/* Appends `text` with the placeholders of these steps filled in. */
void processors_fill(const struct sealed_step *steps, size_t count, struct slice text,
                     struct buffer *out);
/* Adds a step for each of the secret's processors. `id` goes into their names. */
void processors_read(struct sealed_parser *parser, struct slice id);
