/*
 * What the stages of one exchange share, and the helpers below them. Private to this folder;
 * stages.h has the stages in order. A helper that returns a step has set the refusal if that step
 * is STEP_FAILED.
 */
#pragma once

#include "proxy/exchange/call.h"
#include "proxy/exchange/exchange.h"
#include "proxy/exchange/reply.h"
#include "proxy/exchange/stages.h"
#include "proxy/inspect/cursor.h"
#include "proxy/inspect/findings.h"
#include "proxy/inspect/relay.h"
#include "proxy/origin/renewal.h"
#include "proxy/policy/eval/decide.h"
#include "proxy/policy/eval/sealed_judge.h"
#include "tokenizer/scan/issued.h"

/* The request as the agent sent it. No secret is ever swapped into this copy. */
struct request {
    struct http_head *head;         /* NULL if it could not be read */
    const char *agent_name;         /* the one claimed, even if wrongly */
    const char *subject;            /* that enrolled it, or NULL */
    const struct agent *agent;      /* from the first decision on, the grant keeps it alive */
    struct destination destination; /* its port is 0 until it is known */
    struct slice target;            /* in origin form, once the destination is known */
    bool accepts_trailers;
    bool line_is_clean; /* its method, host and target hold no secret */
    struct policy_request question;
};

/* The request's way to the origin. */
struct upload {
    struct relay relay;
    struct finder finder;
    struct inspection inspection; /* the question has those of its actions that are judged */
    struct slot_watch *slots;     /* for the slots that the body is too long for; mostly NULL */
    bool is_approved;             /* a person has said yes, so no `ask` holds it any more */
    bool continued;               /* the client has been sent a 100 */
    bool took_use;                /* it has been counted against a secret's --uses */
    bool has_connected;           /* on any try */
    bool is_forwarded;            /* it goes to a parent proxy in absolute form, with no tunnel */
    bool goes_with_head;          /* all of the body is sent with the head, and is still at hand */
    bool needs_http1, needs_new_connection; /* what earlier tries have shown */
};

/* Where the bytes that a git client has been sent stand among the packets of its response. */
struct git_position {
    bool is_followed;
    uint8_t digits; /* of the packet's length, so far */
    bool has_band;
    uint32_t left; /* of the packet; until all digits have come, their value */
};

/* The response's way to the client. */
struct download {
    struct http_head *head; /* the final one, once it has come */
    struct relay relay;
    struct finder finder;
    struct matcher *own_values; /* the request's, if the shared matcher lacks any; or NULL */
    struct buffer whole;        /* the decoded body of a response that issues tokens */
    size_t whole_charged;
    struct git_position git;
    struct call_outcome call;
};

struct access_log {
    char id[AUDIT_ID_SIZE]; /* empty for what gets no record */
    int64_t time_ms, started_ms;
    bool begun;
    enum audit_hold hold;
    bool has_sent_head; /* on any try; only with that do its secrets leave */
    uint64_t bytes_up;  /* the most that any try has sent, of those that are over */
    uint64_t turn_bytes_up, turn_bytes_down; /* which the records of its turns count instead */
    const char *decided_by;
    unsigned status; /* as sent to the client */
    struct findings findings;
    bool scans_for_short_value; /* in the response, at any time */
    /* The request's line, if it may hold a secret: see access_log_mask_line. */
    bool has_masked_line;
    struct destination destination;
    struct buffer method, path;
};

/* A turn on a model's WebSocket has a record of its own. */
struct turn_log {
    char id[AUDIT_ID_SIZE];
    int64_t time_ms, started_ms;
    bool begun;
    unsigned status; /* of the provider's error; else 0 */
    const struct actions *actions;
    uint64_t bytes_up, bytes_down;
};

struct exchange_list {
    const struct services *services;
    const struct policy_view *policy;
    const struct matcher *short_matcher; /* that of `policy`, at an address that scans can follow */
    struct pool *pool;
    struct renewals renewals;
    struct task review;
    LIST_HEAD(, exchange) exchanges;
    size_t state_offsets[STAGES_END], exchange_size;
};

struct exchange {
    struct decision decision; /* first: see exchange_new. Its refusal is the exchange's too */
    unsigned retry_after_s;   /* of a refusal; 0 for none */

    struct exchange_list *list;
    LIST_ENTRY(exchange) link;
    const struct services *services;
    struct client *client;
    struct channel *client_channel, *origin_channel;
    struct task task;
    enum stage_id request_at, response_at; /* the cursors, which only the driver moves */
    int64_t active_ms;
    int64_t departure_deadline_ms; /* for the origin to end a stream that its client left; or 0 */
    bool is_unanswered;            /* the last message on a WebSocket was the client's */

    struct request request;
    uint64_t generation;         /* of the policy that made the decision */
    uint64_t actions_generation; /* of the policy that last judged all of the actions again */
    /*
     * For each secret of the decision, the value that went out where that is not the decision's
     * own: a minted token, or in a WebSocket's messages the value after a rotation. Else NULL.
     */
    struct secret *values[SWAPS_MAX];
    struct secret *registry_token; /* that the request's placeholder held; may be NULL */
    struct secret *parent_login;   /* that went with a forwarded request; else NULL */
    struct sealed *sealed;         /* NULL unless the request brought such secrets */
    /* Guarded both ways and in the log. What is added after STAGE_SCAN_HEAD misses the head. */
    struct watch watch;
    struct upload upload;
    struct download download;
    struct access_log log;
};

/* A stage's private state, for the file that defines the stage. */
static inline void *stage_state(const struct exchange *exchange, enum stage_id id)
{
    return (char *)exchange + exchange->list->state_offsets[id];
}

/* The worker's present policy. Nothing that is borrowed from it outlasts this turn of the loop. */
static inline const struct snapshot *exchange_policy(const struct exchange *exchange)
{
    return exchange->list->policy->snapshot;
}

/* Asks the privileged side, and wakes the exchange once it has answered. See ipc_start. */
static inline struct job *exchange_ask(struct exchange *exchange, struct ipc_request *request)
{
    return ipc_start(exchange->services->ipc, request, exchange->client->account, &exchange->task);
}

static inline bool request_has_method(const struct exchange *exchange, const char *method)
{
    return slice_equal(exchange->request.head->method, slice_of(method));
}

/* Whether the request carries a secret of any kind, or is signed with one. */
static inline bool exchange_carries_secret(const struct exchange *exchange)
{
    return exchange->decision.grant.secret_count || exchange->sealed;
}

static inline bool exchange_records_steps(const struct exchange *exchange)
{
    return agent_record_of(exchange->request.agent)->records_steps;
}

/* Whether a capture names the endpoint, or a registry has named it as its realm. */
static inline bool exchange_expects_tokens(const struct exchange *exchange)
{
    return exchange->decision.grant.capture_count || exchange->decision.grant.realm.named.length;
}

/* refusal.c: each stop_ function sets the refusal, and returns STEP_FAILED. */
enum step stop_because(struct exchange *exchange, enum reason reason, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Adds to a refusal what only the operator's log is to say. */
enum step stop_with_detail(struct exchange *exchange, const char *format, ...) PRINTF_LIKE(2, 3);
enum step stop_without_memory(struct exchange *exchange);
enum step stop_for_client(struct exchange *exchange, struct channel_event failure);
enum step stop_for_origin(struct exchange *exchange, struct channel_event failure);
enum step stop_for_sealed(struct exchange *exchange, const struct sealed_problem *problem);
/* These three pass on what is no failure. */
enum step stop_if_outdated(struct exchange *exchange);
enum step stop_if_leak(struct exchange *exchange, enum scan_result result);
enum step stop_if_relay_failed(struct exchange *exchange, const struct relay *relay,
                               enum relay_status status);
/* Before the response's body is sent: keeps track of it, if it could be interrupted with words. */
void refusal_follow_response(struct exchange *exchange);
/* Tells the client of an exchange that has stopped, as well as can still be done. */
void refusal_deliver(struct exchange *exchange);
/* Sends a response of the proxy's own making. Returns STEP_REPLIED. */
enum step exchange_reply(struct exchange *exchange, const struct reply *reply);

/* write_back.c: what stood in for a secret does not go back to the host that returned it. */
/* Learns from the masks in the response. */
struct mask_sink write_back_sink(struct exchange *exchange);
/* Stores what was learnt, and pauses the response until that is done. */
void write_back_save(struct exchange *exchange);
/* Adds the substitutes of the destination, as the present policy knows them, to the watch. */
enum step write_back_watch(struct exchange *exchange);
/* Looks for substitutes outside the slots of `decision`, in the head and in `body`. */
enum step write_back_check(struct exchange *exchange, const struct decision *decision,
                           struct slice body);

/* scanning.c: the leak guard, as an exchange uses it. */
struct guard_options request_guard_options(struct exchange *exchange);
struct guard_options response_guard_options(struct exchange *exchange);
/* For masking what the log or a person gets. Nothing that the agent sees may depend on these. */
struct scan_rules exchange_record_rules(const struct exchange *exchange);
/* Masks all that `rules` find in a text, and credentials of known shapes. False without memory. */
MUST_CHECK bool mask_for_record(const struct scan_rules *rules, struct buffer *text);
enum step request_scan_head(struct exchange *exchange);
/* After a step of the request's relay. At the body's end, this also scans the trailers. */
enum step request_check_body(struct exchange *exchange, enum relay_status status);
/* STEP_NEXT once all of the body is held, or more than `limit`. */
enum step request_hold_body(struct exchange *exchange, size_t limit);
/* After a cursor has read the body. */
enum step request_check_cursor(struct exchange *exchange, enum cursor_status status);
void head_remove_fields(struct http_head *head, bool (*goes)(struct slice name));
/* `head` may be NULL. */
enum step response_mask_fields(struct exchange *exchange, struct http_head *head,
                               enum finding_place place);

/* grant.c: the decision, and what it allows as the policy changes. */
/* The exchange's agent as the present policy has it. */
const struct agent *exchange_agent(const struct exchange *exchange);
/* Replaces the decision with one by the present policy. */
enum step exchange_decide(struct exchange *exchange, enum body_state body, struct slice content);
/* Whether the present policy still allows what was decided, at this moment. */
enum step exchange_reauthorize(struct exchange *exchange);
/* A placeholder that `decision` swaps has done what it is for, and is no finding. */
void exchange_forget_swapped(struct exchange *exchange, const struct decision *decision);
/* Lists the values that the request carries, which the entries borrow. Returns how many. */
size_t exchange_list_values(const struct exchange *exchange,
                            struct matcher_entry entries[static SWAPS_MAX]);
/* Copies into the watch those of them that the shared matcher may no longer find. */
enum step exchange_watch_values(struct exchange *exchange);
void exchange_release_grant(struct exchange *exchange);

/*
 * overrides.c, actions.c and metering.c read a body on its way. A _read_on function is STEP_NEXT
 * once all that the relay has cleared may go, and a _note_sent one is told when that has gone.
 */
bool form_is_unread(const struct exchange *exchange);
enum step form_read_on(struct exchange *exchange);
void form_note_sent(struct exchange *exchange);
bool actions_are_unread(const struct exchange *exchange);
enum step actions_read_on(struct exchange *exchange);
void actions_note_sent(struct exchange *exchange);
enum step metering_read_on(struct exchange *exchange);

/* actions.c: what a request does. */
/* The request as inspectors are told of it, under the present policy. */
struct inspected actions_describe(const struct exchange *exchange);
/*
 * Judges actions by the present policy. It sets `*asks` if they need a person's yes, or have one
 * for a time. If `asks` is NULL it is too late to wait for that, and they are refused.
 */
enum step actions_judge(struct exchange *exchange, struct action_span actions, bool is_uncountable,
                        bool *asks);
/* As the exchange ends: a client that gives up before it is told of a refusal is still refused. */
void actions_conclude(struct exchange *exchange);

/* metering.c: whether a call to a model has its estimate counted, so that its end may have gone. */
bool metering_has_counted_call(const struct exchange *exchange);

/* answer.c: settles `download.call`, as the exchange ends. */
void answer_conclude(struct exchange *exchange);

/* turns.c: gives the readers of the two directions, if this is a model's WebSocket. */
MUST_CHECK bool turns_open(struct exchange *exchange, struct message_reader *up,
                           struct message_reader *down);

/* resend.c: another try, for a request that the origin turned back. */
/* Once there is a connection: settles how the body is sent, and what is kept of it. */
void resend_plan(struct exchange *exchange, const struct pool_result *result);
/* How much of the body is kept apart from the relay. */
size_t resend_kept_length(const struct exchange *exchange);
/* True, with the origin's channel closed, if the request may be sent again after `fault`. */
MUST_CHECK bool resend_prepare(struct exchange *exchange, enum channel_fault fault);
/* The origin has answered with `head`, which may be an interim one. */
void resend_settle(struct exchange *exchange, const struct http_head *head);

/* range.c: keeps ranges from adding up to a secret. Only a request with one gets margins. */
/* `head` is the origin's copy, not yet signed. False if it has no room. */
MUST_CHECK bool range_prepare_request(struct exchange *exchange, struct http_head *head);
void range_prepare_trailers(const struct exchange *exchange, struct http_head *trailers);
/* Makes the final head answer the range that the client asked for, and starts the relay. */
enum step range_open_response(struct exchange *exchange);
/* After a step of the response's relay. If a secret cut it, no range may bring the rest. */
enum step range_check_body(struct exchange *exchange, enum relay_status status);

/* token_response.c: a response that issues tokens, which is sent whole or not at all. */
/* Takes out the fields that ask for a part of the response, or test a guess about it. */
void token_response_narrow_request(struct http_head *head);
/* `tokens_are_known`: they were found in the body, and so can be masked in the head. */
void token_response_narrow(struct http_head *head, bool tokens_are_known);
/* STEP_NEXT, only once, when `download.whole` is all of the body. */
enum step token_response_read(struct exchange *exchange);
/* Finds in that body the fields that `issued` names. Returns NULL, or why it must be withheld. */
const char *token_response_find(const struct exchange *exchange, struct issued *issued,
                                bool claims_form);
/* Sends it masked, with the placeholders of `issued` where the tokens were. */
enum step token_response_send(struct exchange *exchange, const struct issued *issued);
enum step token_response_withhold(struct exchange *exchange, const char *problem);

/* access_log.c: the audit record. */
/* Masks the line by the present policy. What is masked stays so, even if its secret is removed. */
void access_log_mask_line(struct exchange *exchange);
/* Begins the record of a request that is about to wait for a person. */
enum step access_log_hold(struct exchange *exchange);
/* Before the origin's channel is closed: counts what this try has sent. */
void access_log_end_try(struct exchange *exchange);
/* Completes the record, or writes the only one of a request that never left. */
void access_log_end(struct exchange *exchange);
enum step access_log_begin_turn(struct exchange *exchange, struct turn_log *turn);
/* `refusal` is NULL if the turn was answered. */
void access_log_end_turn(struct exchange *exchange, const struct turn_log *turn,
                         const struct refusal *refusal, const struct model_call *call,
                         struct call_outcome *outcome);
