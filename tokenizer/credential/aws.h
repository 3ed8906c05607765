/* What the kind `aws` shares with the policy that judges its requests, and with sealed AWS keys. */
#pragma once

#include "tokenizer/credential/credential.h"
#include "tokenizer/crypto/sigv4.h"

enum aws_part {
    AWS_SECRET_KEY,
    AWS_KEY_ID,
    AWS_SESSION_TOKEN,
    AWS_SESSION_TOKEN_TAIL, /* for the leak guard, since all tokens begin alike */
};

enum {
    AWS_NAME_SIZE = 65
};

/* How a client has signed a request with the placeholder, and for what. */
struct aws_claim {
    bool is_presigned;
    char region[AWS_NAME_SIZE], service[AWS_NAME_SIZE];
    enum {
        AWS_PAYLOAD_UNSIGNED, /* streamed with trailers, too */
        AWS_PAYLOAD_HASHED,   /* a header has the hash */
        AWS_PAYLOAD_TO_HASH,
    } payload;
    /* Of a presigned request. */
    char time[SIGV4_TIME_LENGTH + 1]; /* empty: now */
    uint64_t lifetime_s;
    bool has_lapsed;
};

/* Returns NULL, or in static words why the request cannot be signed. */
MUST_CHECK const char *aws_read_claim(struct aws_claim *claim, const struct kind_key *key,
                                      const struct http_head *head, int64_t now_ms);
/* The same for only the claim's `payload`. */
MUST_CHECK const char *aws_read_payload(struct aws_claim *claim, const struct http_head *head);
/* Replaces the client's signature with one by the real key, of which it reads only the parts. */
MUST_CHECK bool aws_sign_claim(const struct kind_key *key, const struct aws_claim *claim,
                               struct signing *signing);

/* Whether the secret key has the form of a vendor's id, and the id does not. */
bool aws_fields_are_swapped(const struct kind_key *key);
