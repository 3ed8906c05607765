/* What the files of the kind `aws` share, with each other and with sealed AWS keys. */
#pragma once

#include "proxy/policy/kind/kind.h"
#include "tokenizer/base/http_message.h"
#include "tokenizer/crypto/sigv4.h"

enum aws_part {
    AWS_SECRET_KEY,
    AWS_KEY_ID,
    AWS_SESSION_TOKEN,
    AWS_SESSION_TOKEN_TAIL, /* what is its own; tokens begin alike */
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

/* aws_claim.c. Returns NULL, or in static words why the request cannot be signed. */
MUST_CHECK const char *aws_read_claim(struct aws_claim *claim, const struct secret_record *secret,
                                      const struct http_head *head, int64_t now_ms);
/* Only the claim's `payload`. */
MUST_CHECK const char *aws_read_payload(struct aws_claim *claim, const struct http_head *head);
/* Whether a query's parameter, by its escaped name, is part of a presigned URL's signature. */
bool aws_is_signing_parameter(struct slice name);

/* aws_sign.c */
MUST_CHECK bool aws_sign(const struct kind_key *key, struct signing *signing);
/* It reads only the key's parts. */
MUST_CHECK bool aws_sign_claim(const struct kind_key *key, const struct aws_claim *claim,
                               struct signing *signing);

/* aws_minting.c: refuses the calls that would hand the agent a credential of its own. */
struct kind_verdict aws_judge_call(const struct aws_claim *claim,
                                   const struct policy_request *request);

/* aws_hosts.c */
MUST_CHECK bool aws_list_hosts(const struct secret_record *secret, struct text_list *hosts,
                               struct error *error);
/* Whether the secret may sign for the claim's region, in a request to `host`. */
bool aws_admits_region(const struct secret_record *secret, const struct aws_claim *claim,
                       const char *host);
MUST_CHECK bool aws_check_new_region(const struct secret_record *secret, const char *name,
                                     struct error *error);
MUST_CHECK bool aws_check_new_service(const struct secret_record *secret, const char *name,
                                      struct error *error);
struct slice aws_implied_service(const char *name);

/* aws_endpoints.txt, without its comments. */
extern const char aws_endpoints[];

/* The kind's `find_slip` and `accept`. */
const char *aws_find_slip(struct slice given);
MUST_CHECK bool aws_accept(struct slice given, struct buffer *value, struct error *error);
/* Whether the secret key has the form of a vendor's id, and the id does not. */
bool aws_fields_are_swapped(const struct secret *id, const struct secret *secret_key);
