/* The state of one exchange, and the stages that advance it. Private to this folder. */
#pragma once

#include "proxy/exchange/capture.h"
#include "proxy/exchange/exchange.h"
#include "proxy/exchange/refusal.h"
#include "proxy/http/byte_range.h"
#include "proxy/inspect/findings.h"
#include "proxy/inspect/relay.h"
#include "proxy/origin/renewal.h"
#include "proxy/policy/eval/decide.h"
#include "proxy/policy/sealed/sealed.h"
#include "tokenizer/scan/issued.h"

enum stage {
    STAGE_WAITING,
    STAGE_DONE,
    STAGE_STOPPED, /* the exchange's `refusal` says why */
};

/* The request as the agent sent it. No secret is ever swapped into this copy. */
struct request {
    struct http_head *head; /* NULL if it could not be read */
    const char *agent_name; /* the one claimed, even if wrongly */
    const struct agent *agent;
    struct destination destination; /* its port is 0 until it is known */
    struct slice target;            /* in origin form, once the destination is known */
    struct buffer made_target;      /* for a URL with a query and no path */
    bool accepts_trailers;
    bool line_is_clean; /* its method, host and target hold no secret */
    struct policy_request question;
};

struct upload {
    enum {
        UPLOAD_HOLDING,
        UPLOAD_ASKING,
        UPLOAD_METERING,
        UPLOAD_CONNECTING,
        UPLOAD_SENDING,
        UPLOAD_OVER
    } phase;
    struct relay relay;
    struct finder finder;
    struct claim claim;
    struct overrides *overrides; /* NULL unless the body is read for the methods that it names */
    struct job *charge;          /* NULL if the request has no limit */
    bool is_approved;            /* no `ask` holds it any more */
    bool continued;              /* the client has been sent a 100 */
    bool goes_with_head;         /* all of the body does, and is still at hand */
    struct body_copy copy;       /* of any other body */
    bool may_be_stale;           /* the connection had served others, and has said nothing since */
    bool needs_http1;
    unsigned retries;
};

/* The range of a request that carries a secret. */
struct ranging {
    enum {
        RANGE_SENT_NONE,
        RANGE_SENT_UNCHANGED, /* it does not ask for a file's bytes */
        RANGE_SENT_WIDENED
    } sent;
    struct byte_range asked;
    struct file_version file;   /* that the origin answered with; {0} if that is none */
    uint64_t file_length;       /* once a 416 has told it; else 0 */
    struct relay_part part;     /* what the client gets of the origin's body; {0} for all */
    char text[RANGE_TEXT_SIZE]; /* the Range that goes out, and then the Content-Range */
};

struct download {
    enum {
        DOWNLOAD_AWAITING,
        DOWNLOAD_CAPTURING,
        DOWNLOAD_RESEALING,
        DOWNLOAD_PREPARING,
        DOWNLOAD_SENDING,
        DOWNLOAD_OVER
    } phase;
    struct relay relay;
    struct finder finder;
    struct http_head *head;
    struct matcher *short_secrets; /* those that the request carried; may be NULL */
    struct capturing capturing;
    struct ranging ranging;
};

struct minting {
    struct taken_token {
        struct secret *token;
        int64_t issued_ms;
    } taken[SWAPS_MAX];       /* parallel to the decision's joins */
    int64_t waiting_since_ms; /* for a renewal; else 0 */
};

struct registry {
    struct job *job;      /* that notes the realm of a 401 */
    struct secret *token; /* that the request's placeholder held; may be NULL */
};

struct departure {
    bool is_unanswered;  /* the last message on a WebSocket was the client's */
    int64_t deadline_ms; /* for the origin to end an event stream that its client left; else 0 */
};

/* Each line is a secret's name, a space, and a note of returns.h. */
struct write_back {
    struct text_list watched; /* their stand-ins are in the exchange's watch */
    uint64_t generation;      /* of the policy that those were last read from */
    struct text_list unsaved;
    size_t note_count; /* that the response has given rise to */
    struct job *job;
};

struct trail {
    char id[AUDIT_ID_SIZE]; /* empty for what gets no record */
    int64_t time_ms, started_ms;
    bool begun;
    const char *decided_by;
    unsigned status; /* as sent to the client */
    struct findings findings;
};

struct exchange {
    const struct services *services;
    struct pool *pool;
    struct renewals *renewals;
    const struct policy_view *policy; /* as it is now */
    struct snapshot *snapshot;        /* as it was when the request came */
    struct client *client;
    struct channel *client_channel;
    struct channel *origin_channel;
    struct task task;

    struct request request;
    struct decision decision;
    /* Guarded both ways and in the log. What is added after screen_request_head misses the head. */
    struct watch watch;
    struct sealed *sealed; /* NULL unless the request brought such secrets */
    struct minting minting;
    struct registry registry;
    struct asking *asking; /* NULL unless it has waited for a person */
    struct upload upload;
    struct download download;
    struct write_back write_back;
    struct departure departure;
    struct trail trail;
    struct refusal refusal;
};

/* stop.c: each sets the refusal and returns STAGE_STOPPED. */
enum stage stop_because(struct exchange *exchange, enum reason reason, const char *format, ...)
    PRINTF_LIKE(3, 4);
enum stage stop_without_memory(struct exchange *exchange);
enum stage stop_for_old_streams(struct exchange *exchange);
enum stage stop_for_outdated_policy(struct exchange *exchange);
enum stage stop_for_client(struct exchange *exchange, struct channel_event failure);
enum stage stop_for_origin(struct exchange *exchange, struct channel_event failure);
/* These two pass on what is no failure. */
enum stage stop_if_leak(struct exchange *exchange, enum scan_result result);
enum stage stop_if_relay_failed(struct exchange *exchange, const struct relay *relay,
                                enum relay_status status);

/* admit.c: who asks, for what, and whether they may. */
bool request_is_connect(const struct request *request);
enum stage admit_request(struct exchange *exchange);
enum stage admit_decide(struct exchange *exchange, enum body_state body, struct slice content);
void admit_forget_swapped(struct exchange *exchange, const struct decision *decision);
/* Whether the present policy still allows what was decided. */
enum stage admit_again(struct exchange *exchange, int64_t wall_ms);

/* screen.c: the leak guard on all but bodies. */
struct scan_rules screen_rules(struct exchange *exchange, struct finder *finder);
/* For masking what the log or a person gets. Nothing that the agent sees may depend on these. */
struct scan_rules screen_rules_for_records(const struct exchange *exchange);
enum stage screen_request_head(struct exchange *exchange);
enum stage screen_request_trailers(struct exchange *exchange, struct http_head *trailers);
enum stage screen_response_fields(struct exchange *exchange, struct http_head *head,
                                  enum place place);

/* write_back.c: what stood in for a secret does not go back to the host that returned it. */
/* Learns from the masks in the response. */
struct mask_sink write_back_sink(struct exchange *exchange);
/* Stores what was learnt, and pauses the response until that is done. */
void write_back_save(struct exchange *exchange);
/* Adds the stand-ins of the destination, as the present policy knows them, to the watch. */
enum stage write_back_watch(struct exchange *exchange);
/* False where messages may have a slot, which the stream's guard could not tell from a write. */
bool write_back_scans_stream(const struct exchange *exchange);
/* For the head, and for a body or a WebSocket's message that was held for its slots. */
enum stage write_back_check(struct exchange *exchange, const struct decision *decision,
                            const struct swap_message *message);
/* For the start of a body that proved too long for its slots. The guard scans the rest. */
enum stage write_back_check_start(struct exchange *exchange, struct slice start);
void write_back_release(struct exchange *exchange);

/* local.c: what the proxy answers itself. */
bool local_answers(const struct request *request);
enum stage local_answer(struct exchange *exchange);

/* upload.c and download.c: the two directions. */
struct guard_options upload_guard_options(struct exchange *exchange);
struct guard_options download_guard_options(struct exchange *exchange);
enum stage upload_start(struct exchange *exchange);
/* Decides on the head, as if nothing of the body had been read. */
enum stage upload_decide(struct exchange *exchange);
/* Done once all of the body is held, or more than `limit`. */
enum stage upload_hold_body(struct exchange *exchange, size_t limit);
enum stage upload_advance(struct exchange *exchange);
/* After the origin's channel failed with no head: true if the request is being sent again. */
bool upload_retry(struct exchange *exchange, enum channel_fault fault);
/* The origin has answered with `head`, which may be an interim one. */
void upload_settle(struct exchange *exchange, const struct http_head *head);
enum stage download_advance(struct exchange *exchange);
/* Whether the request carries a secret of any kind, or is signed with one. */
bool download_answers_secret(const struct exchange *exchange);

/* range.c: keeps ranges from adding up to a secret. Only a request with one gets margins. */
/* `head` is the origin's copy, not yet signed. False if it has no room. */
MUST_CHECK bool range_prepare_request(struct exchange *exchange, struct http_head *head);
void range_prepare_trailers(const struct exchange *exchange, struct http_head *trailers);
/* Some origins refuse a margin that passes the file's end: true if we ask again, up to that end. */
bool range_retry(struct exchange *exchange, const struct http_head *head);
/* Makes the final head answer the range that the client asked for, and sets `ranging.part`. */
enum stage range_accept_response(struct exchange *exchange, struct http_head *head);
/* Whether a response holds bytes of a file but not its first, and whether it lacks any at all. */
bool range_starts_midway(const struct http_head *head);
bool range_is_part(const struct http_head *head);
/* The response is cut for a secret, so no range may bring the rest of it. */
void range_note_cut(const struct exchange *exchange);

/* overrides.c: the methods that a body names. Each is done at once where none could matter. */
/* Done once as much of the body is held as is judged before the head goes. */
enum stage overrides_hold(struct exchange *exchange);
/* Whether that wait is one that time will end, so that the exchange must be woken. */
bool overrides_are_awaited(const struct exchange *exchange);
/* Reads what is held, and decides again if that adds a method. */
enum stage overrides_judge(struct exchange *exchange, bool *has_decided);
/* Reads the body and sends it on. Done once only what the relay holds is left to send. */
enum stage overrides_pump(struct exchange *exchange);
/* Whether a change of policy has given methods a say in a body that is under way, and not read. */
bool overrides_go_unread(const struct exchange *exchange, int64_t wall_ms);
void overrides_release(struct exchange *exchange);

/* asking.c: done once a person has said yes, and the present policy has decided again. */
enum stage asking_await(struct exchange *exchange);
void asking_release(struct exchange *exchange);

/* metering.c: --rate and --uses. */
enum stage metering_charge(struct exchange *exchange);
bool metering_took_use(const struct exchange *exchange);
/* At the end. It gives back the use of a secret that never left. */
void metering_settle(struct exchange *exchange);

/* minting.c: short-lived tokens. */
enum stage minting_await(struct exchange *exchange);
/* On a 401: true while a token is being renewed, so that the client's retry will find the new one.
 */
bool minting_holds_refusal(struct exchange *exchange);
/* Answers an SDK's own token request. */
enum stage minting_stand_in(struct exchange *exchange);
void minting_release(struct minting *minting);

/* dispatch.c: sends the head, and a body that goes with it. */
enum stage dispatch_request(struct exchange *exchange);

/* capture.c: the response of an endpoint that issues tokens. */
/* Whether a capture names the endpoint, or a registry has named it as its realm. */
bool capture_applies(const struct exchange *exchange);
/* Before the request goes, since a refresh token may be spent on an answer that is withheld. */
enum stage capture_admit(struct exchange *exchange);
enum stage capture_start(struct exchange *exchange);
enum stage capture_advance(struct exchange *exchange);
/* Done once `capturing.body` is all of the body, decoded. */
enum stage capture_read(struct exchange *exchange);
/* Sends the response's head, with this body. */
void capture_send(struct exchange *exchange, struct slice body);
/* The same for `capturing.body`, masked, with the placeholders where the tokens were. */
enum stage capture_send_rewritten(struct exchange *exchange, const struct issued *issued);
enum stage capture_withhold(struct exchange *exchange, const char *problem);

/* registry.c: the tokens of container registries. */
/* On a 401: true while its realm is being stored, so that every process knows it in time. */
bool registry_holds_challenge(struct exchange *exchange, const struct http_head *head);
/* Once capture_read is done, for a realm that was named. */
enum stage registry_answer(struct exchange *exchange);
/* For one that was not: whether to hold the relay's body, and then to answer if it is a token. */
bool registry_may_answer(const struct exchange *exchange);
enum stage registry_try_answer(struct exchange *exchange);
void registry_release(struct registry *registry);

/* sealed.c: secrets that the client brings in Proxy-Tokenizer. */
bool sealed_is_offered(const struct exchange *exchange);
/* Whether a stranger's CONNECT is of the kind inside which some clients first offer them. */
bool sealed_may_follow(const struct exchange *exchange, const struct identity *identity);
/* Opens them, unless the identity stays refused. They stand in for an agent's key. */
enum stage sealed_admit(struct exchange *exchange, struct identity *identity);
enum stage sealed_stop(struct exchange *exchange, const struct sealed_problem *problem);
/* Whether the response, whose head has come, may hold a token. No capture then applies. */
bool sealed_takes_answer(const struct exchange *exchange);
/* After capture_start: answers with the new token, sealed. */
enum stage sealed_answer(struct exchange *exchange);

/* duplex.c: what goes on after HTTP. */
enum stage duplex_open_websocket(struct exchange *exchange, struct http_head *answer);
enum stage duplex_open_tunnel(struct exchange *exchange);

/* departure.c: a client that leaves before the origin has ended. */
/* While the response goes on. It waits for as long as the client stays. */
enum stage departure_check(struct exchange *exchange);
/* In place of both directions, once there is a `deadline_ms`. */
enum stage departure_await_end(struct exchange *exchange);
/* Whether the client has left, and only the origin's next move can tell if it had its answer. */
bool departure_is_undecided(const struct exchange *exchange);
/* Of an exchange that has stopped: whether that was only its client leaving with its answer. */
bool departure_is_complete(const struct exchange *exchange);

/* trail.c: the audit record. */
void trail_start(struct exchange *exchange);
MUST_CHECK bool trail_begin(struct exchange *exchange);
void trail_end(struct exchange *exchange);
