/*
 * Idempotency-Key, for every route that writes. What is kept of an answer is a line with its
 * status, a line for each field, an empty line and its body; or one word that says why not.
 */
#include <sodium.h>

#include "proxy/api/call.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/state/replies.h"

#define HAD_TOKEN SLICE("token")
#define NOT_KEPT SLICE("dropped")

enum {
    KEY_LENGTH_MAX = 255,
    KEPT_BODY_MAX = 32 * 1024,
    STATUS_MAX = 599,
};

/* Each part ends with a NUL, which only the last can hold. The input is not read yet. */
static void digest_request(const struct ipc_console *request,
                           unsigned char digest[static REPLY_DIGEST_SIZE])
{
    const struct slice parts[] = {slice_of(request->method),        slice_of(request->path),
                                  slice_of(request->query),         slice_of(request->if_match),
                                  slice_of(request->if_none_match), buffer_view(&request->body)};
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, REPLY_DIGEST_SIZE);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        crypto_generichash_update(&state, (const unsigned char *)parts[i].data, parts[i].length);
        crypto_generichash_update(&state, (const unsigned char *)"", 1);
    }
    crypto_generichash_final(&state, digest, REPLY_DIGEST_SIZE);
    sodium_memzero(&state, sizeof state);
}

static void pack_answer(const struct api_call *call, bool has_succeeded, struct buffer *reply)
{
    const struct ipc_console *request = &call->request->console;
    struct slice body = buffer_view(&request->answer);
    /* A refusal changed nothing, so its key is free for the request that mends it. */
    if (!has_succeeded && !call->has_changed)
        return;
    if (slice_contains(body, SLICE(OPERATOR_TOKEN_PREFIX))) {
        buffer_append(reply, HAD_TOKEN);
    } else if (!has_succeeded || call->request->fds.count || body.length > KEPT_BODY_MAX) {
        /* What comes by a descriptor is a command's output, which may hold a key. */
        buffer_append(reply, NOT_KEPT);
    } else {
        buffer_printf(reply, "%u\n", call->status);
        for (size_t i = 0; i < request->fields.count; i++)
            buffer_printf(reply, "%s\n", request->fields.items[i]);
        buffer_append_byte(reply, '\n');
        buffer_append(reply, body);
    }
}

static bool replay(struct api_call *call, struct slice reply)
{
    uint64_t status = 0;
    if (slice_equal(reply, HAD_TOKEN))
        return api_fail(call, PROBLEM_CONFLICT,
                        "that request was carried out, but its answer had a token, and none is "
                        "ever stored; rotating the operator gives a new one");
    if (!slice_to_number(slice_cut(&reply, '\n'), STATUS_MAX, &status))
        return api_fail(call, PROBLEM_CONFLICT,
                        "that request was carried out, but its answer was not kept");
    call->status = (unsigned)status;
    for (struct slice field; (field = slice_cut(&reply, '\n')).length;) {
        if (!api_add_field(call, "%.*s", SLICE_ARGS(field)))
            return false;
    }
    buffer_append(call->json.out, reply);
    return (!call->json.out->failed || error_no_memory(&call->error)) &&
           api_add_field(call, "Idempotent-Replayed: true");
}

/* If the claim cannot be settled it stays, so a repeat still changes nothing. */
static bool run_and_settle(struct api_call *call, const struct reply_claim *claim,
                           bool (*run)(struct api_call *call))
{
    bool has_succeeded = run(call);
    SCOPED(buffer_release) struct buffer reply = BUFFER_UP_TO(STORE_SIZE_MAX);
    pack_answer(call, has_succeeded, &reply);
    struct error cause;
    if (!reply_settle(call->home, claim, reply.failed ? NOT_KEPT : buffer_view(&reply), &cause))
        text_notice("warning: the answer to a request with an Idempotency-Key was not kept: %s",
                    cause.text);
    return has_succeeded;
}

/*
 * A revocation must not wait for room on the disk, and does no harm if it is repeated. Only a route
 * that names a type or a verb is sure to make its change through api_apply.
 */
static bool run_unclaimed(struct api_call *call, bool (*run)(struct api_call *call))
{
    const struct error cause = call->error;
    call->only_narrows = true;
    if (!call->route->type && !call->route->verb)
        return error_prefix(&call->error, "the Idempotency-Key cannot be stored");
    return run(call) ||
           (call->problem == PROBLEM_UNAVAILABLE &&
            error_prefix(&call->error, "the Idempotency-Key cannot be stored (%s)", cause.text));
}

bool api_run_once(struct api_call *call, bool (*run)(struct api_call *call))
{
    const struct ipc_console *request = &call->request->console;
    if (!request->idempotency_key || !api_route_writes(call->route))
        return run(call);
    size_t length = slice_of(request->idempotency_key).length;
    if (!length || length > KEY_LENGTH_MAX)
        return api_fail(call, PROBLEM_INVALID, "an Idempotency-Key has 1 to %d characters",
                        KEY_LENGTH_MAX);

    /* By the uid, so that a later operator of the same name is shown no earlier one's answers. */
    struct reply_claim claim = {call->actor.uid[0] ? call->actor.uid : call->actor.name,
                                .key = request->idempotency_key};
    digest_request(request, claim.digest);
    SCOPED(buffer_release) struct buffer reply = BUFFER_UP_TO(STORE_SIZE_MAX);
    if (!reply_claim(call->home, &claim, clock_wall_ms(), &reply, &call->error))
        return run_unclaimed(call, run);
    switch (claim.state) {
    case REPLY_CLAIMED:
        return run_and_settle(call, &claim, run);
    case REPLY_SETTLED:
        return replay(call, buffer_view(&reply));
    case REPLY_UNSETTLED:
        return api_fail(call, PROBLEM_CONFLICT,
                        "that request is under way, or was cut short and may have been carried "
                        "out; if this lasts, look at what it was to change");
    default:
        return api_fail(call, PROBLEM_IDEMPOTENCY_KEY_REUSED,
                        "that Idempotency-Key was used for another request");
    }
}
