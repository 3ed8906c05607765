/* The ways in which a head could carry a token past a capture. */
#include "proxy/exchange/capture.h"
#include "tokenizer/swap/slot.h"

/* In these lists a final `*` stands for any rest. */
static const char *const partial_or_conditional[] = {
    "Range", "Request-Range", "If-*", "A-IM", "Want-*", NULL,
};

/* They describe the body as it was, or are credentials of their own. */
static const char *const never_passed[] = {
    "Content-Encoding", "Content-Range", "Content-MD5", "Content-Digest", "Repr-Digest",
    "Digest",           "ETag",          "Set-Cookie",  "Location",       "Content-Location",
    "Refresh",          "Trailer",       NULL,
};

/* What a client needs of an error, or of "not yet". */
static const char *const always_passed[] = {
    "Content-Type", "Content-Language", "Date",         "Cache-Control",
    "Pragma",       "Expires",          "Vary",         "Allow",
    "Retry-After",  "WWW-Authenticate", "DPoP-Nonce",   "Access-Control-*",
    "RateLimit*",   "X-RateLimit-*",    "X-Request-Id", "X-Content-Type-Options",
    NULL,
};

static bool is_listed(const char *const *list, struct slice name)
{
    for (; *list; list++) {
        struct slice listed = slice_of(*list);
        bool is_prefix = slice_ends_with(listed, SLICE("*"));
        listed.length -= is_prefix;
        if (slot_names_alike(is_prefix ? slice_take(name, listed.length) : name, listed))
            return true;
    }
    return false;
}

static void filter(struct http_head *head, const char *const *list, bool keep_listed)
{
    size_t kept = 0;
    for (size_t i = 0; i < head->field_count; i++) {
        if (is_listed(list, head->fields[i].name) == keep_listed)
            head->fields[kept++] = head->fields[i];
    }
    head->field_count = kept;
}

void capture_narrow_request(struct http_head *head)
{
    filter(head, partial_or_conditional, false);
}

void capture_narrow_response(struct http_head *head, bool tokens_are_known)
{
    filter(head, tokens_are_known ? never_passed : always_passed, !tokens_are_known);
}
