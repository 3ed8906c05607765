#include "proxy/policy/eval/token_reply.h"

#include <stdio.h>

#include "proxy/policy/eval/explain.h"
#include "tokenizer/base/encode.h"

static bool is_endpoint_of(const struct inquiry *inquiry, const struct credential *minter)
{
    return destination_equal(&minter->token_endpoint, inquiry->request->destination) &&
           slice_equal(minter->token_path.length ? minter->token_path : SLICE("/"),
                       inquiry->path.sent);
}

static bool holds(struct slice text, const char *placeholder)
{
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(text.length);
    percent_decode(&decoded, text);
    return slice_contains(buffer_view(&decoded), slice_of(placeholder));
}

/* RFC 6749 section 2.3.1 has a client's secret in Basic credentials, or in the body. */
static bool presents(const struct swap_message *message, const char *placeholder)
{
    for (size_t i = 0; i < message->field_count; i++) {
        const struct field *field = &message->fields[i];
        SCOPED(buffer_release) struct buffer pair = BUFFER_UP_TO(field->value.length);
        if (slice_equal_nocase(field->name, SLICE("Authorization")) &&
            slot_decode_basic(field->value, &pair) && holds(buffer_view(&pair), placeholder))
            return true;
    }
    return holds(message->body, placeholder);
}

bool stand_in_decide(const struct inquiry *inquiry, struct decision *decision)
{
    const struct policy_request *request = inquiry->request;
    if (request->kind != REQUEST_HTTP || request->body == BODY_ABSENT ||
        !slice_equal(request->method, SLICE("POST")))
        return false;
    const struct index_entry *after = NULL;
    for (const struct credential *minter;
         (minter = snapshot_next_minter(inquiry->snapshot, inquiry->agent,
                                        &request->destination->host, &after));) {
        const struct secret_record *secret = minter->record;
        if (!is_endpoint_of(inquiry, minter) ||
            (request->body == BODY_WHOLE && !presents(&request->message, secret->placeholder)))
            continue;
        if (request->body == BODY_OVERSIZE)
            return !explain_malformed(decision, "The body is too long for a token request.");
        decision->stands_in_for = secret;
        decision->needs_body = request->body == BODY_UNREAD;
        (void)snprintf(decision->rule, sizeof decision->rule, "internal");
        return true;
    }
    return false;
}
