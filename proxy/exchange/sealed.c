/* The answer to a request with sealed secrets, which may hold a token that is sealed in turn. */
#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"

enum {
    ANSWER_MAX = 2 * HTTP_HEAD_MAX
};

static enum step reseal(struct exchange *exchange)
{
    unsigned status = exchange->download.head->status;
    if (!exchange->sealed || !sealed_may_mint(exchange->sealed) || status >= 400)
        return STEP_NEXT;
    enum step step = token_response_read(exchange);
    if (step != STEP_NEXT)
        return step;
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(ANSWER_MAX);
    const struct scan_rules guarded = response_guard_options(exchange).rules;
    enum resealing outcome =
        sealed_reseal(exchange->sealed, open_key_seal_key(exchange->services->open_key), &guarded,
                      buffer_view(&exchange->download.whole), clock_wall_ms(), &body);
    if (outcome == RESEAL_NOTHING)
        return token_response_send(exchange, &(struct issued){0});
    if (outcome != RESEALED)
        return stop_because(exchange, REASON_ORIGIN_PROTOCOL,
                            "The response (status %u) is withheld: it is not JSON with a token "
                            "that can be sealed",
                            status);
    /* Nothing else of the origin's goes on, since any of it might repeat the token. */
    return exchange_reply(exchange, &(struct reply){status, "Sealed", "application/json",
                                                    .body = buffer_view(&body)});
}

const struct stage reseal_stage = {.run = reseal};
