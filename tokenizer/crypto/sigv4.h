/* AWS Signature Version 4, with HMAC-SHA256. Pure functions; every slice is borrowed. */
#pragma once

#include "tokenizer/base/buffer.h"

#define SIGV4_ALGORITHM "AWS4-HMAC-SHA256"

enum {
    SIGV4_HEX_LENGTH = 64, /* of a signature, and of a payload's hash */
    SIGV4_TIME_LENGTH = sizeof "20260131T093000Z" - 1,
};

/* KEY_ID/DATE/REGION/SERVICE/aws4_request */
struct sigv4_credential {
    struct slice key_id, date, region, service;
};

/* Whether it can be a region or a service: 1 to 64 letters, digits and hyphens. */
bool sigv4_is_name(struct slice text);
/* Whether it has the form of X-Amz-Date. */
bool sigv4_is_time(struct slice text);
/* S3 and its relatives sign a path as it is sent; other services tidy it and escape it again. */
bool sigv4_is_s3(struct slice service);

MUST_CHECK bool sigv4_parse_credential(struct slice text, struct sigv4_credential *credential);
/* The value of an Authorization header. Its signature and its list of headers are not looked at. */
MUST_CHECK bool sigv4_parse_authorization(struct slice value, struct sigv4_credential *credential);

struct sigv4_request {
    struct slice method;
    struct slice target; /* in origin form, as it is sent; without X-Amz-Signature */
    const struct field *fields;
    size_t field_count;
    struct slice signed_headers; /* in lower case and in order, with semicolons between */
    struct slice payload_hash;   /* in hex, or a word such as UNSIGNED-PAYLOAD */
    struct slice time;           /* as in X-Amz-Date */
    struct slice region, service;
};

/* Like any append, each of these sets `out->failed` if it fails. */

/* The `signed_headers` that AWS requires: Host, Content-Type, Content-MD5 and each X-Amz-*. */
void sigv4_append_header_names(struct buffer *out, const struct field *fields, size_t count);
void sigv4_append_time(struct buffer *out, int64_t wall_ms);
void sigv4_append_payload_hash(struct buffer *out, struct slice body);
void sigv4_append_credential(struct buffer *out, const struct sigv4_request *request,
                             struct slice key_id);
/* In hex. */
void sigv4_append_signature(struct buffer *out, const struct sigv4_request *request,
                            struct slice secret_key);
/* The value of an Authorization header. */
void sigv4_append_authorization(struct buffer *out, const struct sigv4_request *request,
                                struct slice key_id, struct slice signature);
