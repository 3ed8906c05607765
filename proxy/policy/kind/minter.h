/* What the kinds share whose value is traded for a short-lived token. All of it is pure. */
#pragma once

#include "proxy/policy/kind/kind.h"

enum {
    TOKEN_TEXT_MAX = 64 * 1024, /* of each part of a request, and of an answer */
};

/* A POST to a token endpoint. The URL is public; the rest may hold secrets. */
struct token_request {
    struct buffer url, authorization, body;
    const char *type; /* of the body; a form unless the kind says otherwise */
};

struct minter {
    /* `refresh_token` is the latest, if the kind has one. No error may quote a secret. */
    bool (*ask)(const struct kind_key *key, const struct secret *refresh_token, int64_t now_ms,
                struct token_request *request, struct error *error);
    const char *token_member; /* of the answer */

    /* These may be left out. */
    const struct secret *(*refresh_token)(const struct kind_key *key);
    /* Where the agent's SDK will ask for a token: see stand_in.h. */
    const char *(*stand_in_url)(const struct secret_record *secret);
};

struct token_request token_request_empty(void);
void token_request_release(struct token_request *request);
void token_request_add_parameter(struct token_request *request, struct slice name,
                                 struct slice value);

/* Owns its secrets. Start it as {0}. */
struct token_answer {
    struct secret *token, *refresh_token;
    int64_t lifetime_ms;
};

/* A failure may still yield a refresh token. The error quotes nothing of the body. */
MUST_CHECK bool token_answer_read(struct token_answer *answer, const struct minter *minter,
                                  unsigned status, struct slice body, int64_t now_ms,
                                  struct error *error);
void token_answer_release(struct token_answer *answer);

/* For a kind's own hooks. */
MUST_CHECK bool minter_check_url(const char *url, struct error *error);
MUST_CHECK bool minter_check_text(const char *text, struct error *error);
MUST_CHECK bool minter_check_slots(const struct secret_record *secret, struct error *error);
MUST_CHECK bool minter_make_placeholder(struct buffer *out, const char *vendor_prefix);
/* The values of --scope, with spaces between. */
void minter_append_scopes(struct buffer *out, const struct secret_record *secret);
