/*
 * The life of a request, from top to bottom.
 *
 * Each row is a stage: a `struct stage` in one of this folder's files. A stage that does not apply
 * to a request passes at once. No stage calls another, and only the driver in exchange.c decides
 * which runs next. It keeps two cursors, one in each half of the table, because a response may
 * begin while the request's body is still being sent.
 *
 * No stage from STAGE_IDENTIFY until STAGE_DECIDE may wait, since the exchange only borrows its
 * agent from the present policy meanwhile. Those from there to STAGE_APPROVE run a second time
 * after an approval. An exchange that waits in STAGE_ENROL has no agent, so a review only wakes it.
 *
 * Where two stages could both refuse a request, the earlier one's refusal wins. The orders on which
 * security rests are asserted in tests/unit/proxy/exchange/test_stages.c.
 */
#pragma once

#include <stddef.h>

/* clang-format off */
#define REQUEST_STAGES(ROW)                                                                        \
    /* admit.c, local.c: who asks, and for what. */                                                \
    ROW(STAGE_LOCATE, locate_stage)               /* read the head, and find its destination */    \
    ROW(STAGE_ENROL, enrol_stage)                 /* enrol.c: trade a token for a new agent */     \
    ROW(STAGE_IDENTIFY, identify_stage)           /* find the agent, and open sealed secrets */    \
    ROW(STAGE_CLASSIFY, classify_stage)           /* HTTP, a WebSocket or an uninspected tunnel */ \
    ROW(STAGE_SCAN_HEAD, scan_head_stage)         /* refuse a head that holds a real secret */     \
    ROW(STAGE_CHECK_POLICY, check_policy_stage)   /* refuse all while the policy is outdated */    \
    ROW(STAGE_LOCAL, local_stage)                 /* answer CONNECT, and the proxy's own pages */  \
    ROW(STAGE_COUNT, count_stage)                 /* limit what an agent has under way */          \
    /* decision.c, overrides.c, actions.c: whether the policy allows it. */                        \
    ROW(STAGE_DECIDE, decide_stage)               /* on the head; its review ends revoked ones */  \
    ROW(STAGE_HOLD_FORM, hold_form_stage)         /* hold a body that may name another method */   \
    ROW(STAGE_HOLD_BODY, hold_body_stage)         /* hold a body to swap or sign; decide on it */  \
    ROW(STAGE_HOLD_ACTIONS, hold_actions_stage)   /* find what it does; hold while that matters */ \
    ROW(STAGE_JUDGE_FORM, judge_form_stage)       /* if it names one, back to HOLD_FORM */         \
    ROW(STAGE_WATCH_SLOTS, watch_slots_stage)     /* a body too long to hold may use no slot */    \
    ROW(STAGE_JUDGE_ACTIONS, judge_actions_stage) /* for an ask, either goes back to HOLD_FORM */  \
    /* What an allowed request may still wait for, or fail at. */                                  \
    ROW(STAGE_CAPTURE_QUOTA, capture_quota_stage) /* capture.c: tokens can be stored */            \
    ROW(STAGE_TOKEN_REPLY, token_reply_stage)     /* local.c: answer an SDK's token request */     \
    ROW(STAGE_APPROVE, approve_stage)             /* approval.c: record, wait; back to DECIDE */   \
    ROW(STAGE_METER, meter_stage)                 /* metering.c: --rate, --uses and --tokens */    \
    ROW(STAGE_LOG_BEGIN, log_begin_stage)         /* access_log.c: no record, no request */        \
    ROW(STAGE_MINT, mint_stage)                   /* minting.c: get short-lived tokens */          \
    /* send.c: nothing above this line has told the origin anything, not even by a DNS query. */   \
    ROW(STAGE_CONNECT, connect_stage)                                                              \
    ROW(STAGE_TUNNEL, tunnel_stage)               /* duplex.c: on to SEND_TURNS and MASK_BODY */   \
    ROW(STAGE_SEND_HEAD, send_head_stage)         /* swap the secrets in, and sign */              \
    ROW(STAGE_RESEND_BODY, resend_body_stage)     /* resend.c: what an earlier try has sent */     \
    ROW(STAGE_SEND_READ, send_read_stage)         /* the rest of it, as it is read and judged */   \
    ROW(STAGE_SEND_TURNS, send_turns_stage)       /* turns.c: the calls on a model's WebSocket */  \
    ROW(STAGE_SEND_BODY, send_body_stage)         /* through the leak guard */

#define RESPONSE_STAGES(ROW)                                                                       \
    /* response.c: which answer counts. */                                                         \
    ROW(STAGE_AWAIT_HEAD, await_head_stage)       /* if there is none, perhaps back to MINT */     \
    ROW(STAGE_RENEW, renew_stage)                 /* minting.c: a 401 waits for a new token */     \
    ROW(STAGE_NOTE_REALM, note_realm_stage)       /* registry.c: and until its realm is stored */  \
    ROW(STAGE_RETRY_RANGE, retry_range_stage)     /* range.c: after a 416, perhaps back to MINT */ \
    ROW(STAGE_SETTLE, settle_stage)               /* resend.c: there will be no further try */     \
    ROW(STAGE_WEBSOCKET, websocket_stage)         /* duplex.c: on to SEND_TURNS and MASK_BODY */   \
    /* A response that issues tokens is held whole, and the agent gets placeholders for them. */   \
    ROW(STAGE_RESEAL, reseal_stage)               /* sealed.c */                                   \
    ROW(STAGE_CAPTURE, capture_stage)             /* capture.c */                                  \
    ROW(STAGE_REALM_TOKEN, realm_token_stage)     /* registry.c */                                 \
    /* response.c: any other is masked on its way. */                                              \
    ROW(STAGE_OPEN_BODY, open_body_stage)         /* check a range, and start the leak guard */    \
    ROW(STAGE_MASK_ERROR, mask_error_stage)       /* a 403 may quote a signing key */              \
    ROW(STAGE_GUESS_REALM, guess_realm_stage)     /* registry.c: a token from an unnamed realm */  \
    ROW(STAGE_MASK_HEAD, mask_head_stage)                                                          \
    ROW(STAGE_WRITE_BACK, write_back_stage)       /* write_back.c: store what the masks hid */     \
    ROW(STAGE_READ_ANSWER, read_answer_stage)     /* answer.c: a model's usage and steps */        \
    ROW(STAGE_RETURN_HEAD, return_head_stage)                                                      \
    ROW(STAGE_MASK_BODY, mask_body_stage)

#define STAGE_ID(id, name) id,
enum stage_id {
    REQUEST_STAGES(STAGE_ID)
    RESPONSE_STAGES(STAGE_ID)
    STAGES_END,
    /* The request's cursor stands here once all of it is sent, and the response's starts here. */
    STAGES_MIDDLE = STAGE_AWAIT_HEAD,
};
/* clang-format on */

/* What a stage tells the driver. */
enum step {
    STEP_NEXT,
    STEP_WAIT,     /* something will wake the exchange, and the stage then runs again */
    STEP_REWIND,   /* the request goes back to `rewinds_to`, and any response is given up */
    STEP_UPGRADED, /* HTTP is over, and only the two bodies are left to relay */
    STEP_REPLIED,  /* the client has been sent all of its answer */
    STEP_FAILED,   /* a stop_ function has set the refusal */
};

struct exchange;

/* All but `run` may be left out. The last two are also called on a stage that never ran. */
struct stage {
    enum step (*run)(struct exchange *exchange);
    enum stage_id rewinds_to;
    size_t state_size; /* of the stage's private state, which starts as zeros: see stage_state */
    /*
     * Called as soon as the policy has changed, before any stage runs under the new one, and also
     * every 400 ms. It returns STEP_NEXT, or STEP_FAILED to end the exchange.
     */
    enum step (*review)(struct exchange *exchange);
    void (*release)(struct exchange *exchange);
};

#define STAGE_DECLARATION(id, name) extern const struct stage name;
REQUEST_STAGES(STAGE_DECLARATION)
RESPONSE_STAGES(STAGE_DECLARATION)

extern const struct stage *const exchange_stages[STAGES_END];
