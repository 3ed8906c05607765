/*
 * All that the worker and the console may ask of keyd, which holds the store and the lasting keys.
 * A request is plain data that it owns, and names records without pointing to them: keyd looks each
 * up in its own policy, and takes the asker's word for as little as it can.
 */
#pragma once

#include <stdatomic.h>

#include "ca/signer.h"
#include "proxy/audit/writer.h"
#include "proxy/ipc/message.h"
#include "proxy/ipc/wire.h"
#include "proxy/policy/model/exemption.h"
#include "proxy/policy/model/rate.h"
#include "proxy/policy/model/secret_record.h"
#include "tokenizer/scan/issued.h"
#include "tokenizer/swap/swap.h"

/*
 * A channel is a socket on which one request is answered at a time, by a thread of its own. Each
 * kind of request has its channel, and keyd refuses it on any other. The supervisor makes the
 * channels, so they also say who is asking.
 */
enum ipc_channel {
    /* The worker's. Event loops wait on the first, so nothing there waits for a disk to sync. */
    IPC_CHANNEL_SIGN,
    IPC_CHANNEL_LOG,
    IPC_CHANNEL_POLICY,
    IPC_CHANNEL_STATE,
    IPC_CHANNEL_ENROL, /* Strangers set it to work, so no agent's request waits on it. */
    /* The console has as many, all of this kind. */
    IPC_CHANNEL_CONSOLE,
};

enum {
    IPC_CHANNELS = IPC_CHANNEL_CONSOLE
};

enum ipc_request_kind {
    /* The key of the leaves, the log's public key, and the store's change counter for reading. */
    IPC_HELLO,
    IPC_LEAF,
    IPC_LISTENER_LEAF, /* for --listen-tls, which may share an address with a console */
    IPC_CA_PEM,
    /* The calls of `struct audit_backend`. */
    IPC_LOG_SIGN,
    IPC_LOG_TRIM,
    IPC_LOG_OPEN,
    IPC_LOG_ANCHOR,
    IPC_LOG_INDEX,
    /* The secrets, agents, rules and captures that have changed since the last, decrypted. */
    IPC_SYNC,

    /* Counts one request on all the meters, or on none. A use is on the disk when it is done. */
    IPC_METER_CHARGE,
    /* Ends a charge that is open, with the tokens that it has cost, or gives back what it took. */
    IPC_METER_SETTLE,
    /* Stores the tokens of one response as secrets of one agent, and records that. */
    IPC_CAPTURE,
    /* Notes which hosts have returned secrets (returned_by.h), or a registry's realm (realms.h). */
    IPC_NOTE_RETURNS,
    IPC_NOTE_REALM,
    /*
     * Stores a request that needs a person; opens it to answers, or closes it; looks for the
     * answer; clears away what no longer waits.
     */
    IPC_APPROVAL_POST,
    IPC_APPROVAL_OPEN,
    IPC_APPROVAL_CLOSE,
    IPC_APPROVAL_LOOK,
    IPC_APPROVAL_TIDY,
    /* From the first to the second, no other thread or process can renew the same secret. */
    IPC_RENEWAL_BEGIN,
    IPC_RENEWAL_END,

    /* Verifies a workload's token, and makes an agent for it. */
    IPC_ENROL,

    /* How the console is set up; its certificate with a key; the answer to a request of the API. */
    IPC_CONSOLE_HELLO,
    IPC_CONSOLE_CERTIFICATE,
    IPC_CONSOLE_QUERY,

    IPC_KIND_COUNT,
};

enum ipc_channel ipc_channel_of(enum ipc_request_kind kind);
/* The length of the longest message that keyd takes there. */
size_t ipc_request_max(enum ipc_channel channel);

enum {
    METERS_MAX = SWAPS_MAX + 1, /* a request's secrets, and its agent */
    CAPTURED_PER_AGENT_MAX = 100,
    ENROLMENT_PATIENCE_MS = 15 * 1000, /* for which the worker asks again, or waits */
    APPROVAL_BODY_MAX = 1024 * 1024,
    APPROVAL_PERSON_SIZE = RECORD_NAME_LENGTH_MAX + 1,
    CONSOLE_TOKEN_SIZE = 65,
    CONSOLE_FIELD_MAX = 512,
    CONSOLE_FIELDS_MAX = 8,
    /* Escapes can make a waiting request's head and trailers five times as long. */
    APPROVAL_SHOWN_MAX = 1024 * 1024,
    IPC_REQUEST_MAX = 8 * 1024 * 1024,
    /* Only the console may send more, since a command can bring files. */
    CONSOLE_BODY_MAX = 32 * 1024 * 1024,
    IPC_ANSWER_MAX = 1024 * 1024 * 1024, /* as large as the store */
};

/* A name that was removed and added again is another thing, so a record is known by both. */
struct record_ref {
    char name[RECORD_NAME_LENGTH_MAX + 1];
    char uid[RECORD_UID_SIZE];
};

struct record_ref record_ref_of(const struct record *record);

struct ipc_hello {
    struct buffer leaf_key;
    char log_key[AUDIT_KEY_DIGITS + 1];
};

struct ipc_certificate {
    char host[HOST_NAME_LENGTH_MAX + 1];
    /* For the console: that of the one that it has, or zeroes; and then that of the answer. */
    struct ca_edition edition;
    /* The answer: as in `struct ca_leaf`, or PEM. The console gets none if it needs none. */
    struct buffer bytes;
    int64_t renew_at;
};

struct ipc_log {
    struct audit_mark mark; /* its head to sign, its size to trim to, and all of it to anchor */
    uint32_t number;        /* of the file to trim or anchor */

    char signature[AUDIT_SIGNATURE_DIGITS + 1];
    struct audit_file file; /* whose two descriptors come in the request's `fds` */
    bool is_indexing;
};

struct ipc_sync {
    bool is_whole;     /* asked for, or given unasked: every record, in place of all earlier ones */
    bool voids_leaves; /* there is a new CA, or other names are reserved for consoles */
    uint64_t generation;
    struct buffer changes; /* a series of ipc_wire_change */
    /* Where the home's consoles are: each a listener's ADDR:PORT, or a name or address alone. */
    struct text_list closed;
};

/* It borrows from the message. */
struct ipc_change {
    enum record_type_id type;
    struct slice name;
    struct slice text; /* the stored form; `data` is NULL for a record that is gone */
};

void ipc_wire_change(struct wire *wire, struct ipc_change *change);

/* The limits of one secret or agent, as far as they apply to a charge. */
struct meter {
    char uid[RECORD_UID_SIZE];
    char secret[RECORD_NAME_LENGTH_MAX + 1]; /* empty if it is the agent's */
    struct rate rate;
    struct rate budget; /* of tokens */
    int64_t uses;       /* 0: no limit, and none are counted */
};

struct meters {
    struct meter items[METERS_MAX];
    size_t count;
};

struct meter_verdict {
    enum {
        METER_PASSED,
        METER_HELD, /* only calls in flight, or those that wait for them, are in the way */
        METER_TOO_SOON,
        METER_SPENT,
        METER_EXHAUSTED
    } outcome;
    size_t index;                /* of the meter that refused */
    int64_t wait_ms;             /* until all the rates and budgets have room */
    uint64_t spent, settlements; /* by that meter's ledger */
};

/* keyd takes the limits from its own records. proxy/exchange/charge.h explains the order. */
struct ipc_meter {
    struct record_ref agent;
    struct text_list secrets;
    uint64_t ticket; /* the worker chooses it, so that it can settle before it has the answer */
    bool counts_request, counts_tokens;
    uint64_t tokens_held, tokens_kept;
    int64_t arrived_ms; /* when it was first asked, which orders the calls that wait */

    struct meters meters;
    struct meter_verdict verdict;
    bool is_open; /* it has taken a use or holds tokens, and must be settled */
};

struct ipc_settlement {
    uint64_t ticket;
    bool was_sent;
    uint64_t tokens;
};

/*
 * The tokens of a response form a *session*. A request that carries one of them back to its
 * endpoint is a refresh: each new token then takes over the secret, and so the placeholder, that
 * its field has in that session.
 */
struct ipc_token {
    struct record_ref capture; /* which says where the token may go */
    char *field;
    struct secret *value;
    char *session;     /* the one that is refreshed, or NULL */
    bool shows_claims; /* a JWT whose header and claims the agent may see */

    char *name, *placeholder; /* the answer */
};

struct ipc_capture {
    struct record_ref agent;
    struct ipc_token tokens[ISSUED_FIELDS_MAX];
    size_t count;
};

/* A note that cannot be stored gets a warning on stderr. */
struct ipc_notes {
    struct record_ref agent;
    struct text_list lines; /* each is a secret's name, a space, and the note */
};

struct approval_answer {
    enum {
        APPROVAL_PENDING,
        APPROVAL_GIVEN,
        APPROVAL_DENIED,
    } outcome;
    char person[APPROVAL_PERSON_SIZE];
};

struct ipc_approval {
    /* To post. The request is then stored for as long as this one lives. */
    cJSON *shown;       /* what the person sees, masked and with no body: see docs/approvals.md */
    struct buffer body; /* masked, but not printable; it is released once it is posted */
    /* What a timed approval would cover. It is kept apart, since `shown` has it masked. */
    char destination[EXEMPTION_DESTINATION_SIZE];

    /* The answer to posting, which names it from then on. Only its time is from `shown`. */
    char id[AUDIT_ID_SIZE];
    struct approval_answer answer;
    uint64_t generation; /* of a policy that is no older than the answer */
};

struct ipc_renewal {
    struct record_ref secret;
    int64_t revision; /* of the `minted` that called for a renewal */

    /* The answer to the beginning. If it is not needed, another is at it or the secret has changed.
     */
    bool is_needed;
    struct secret_record record;

    /* For the end. */
    bool doubted;
    struct secret *token; /* NULL after a failure */
    int64_t lifetime_ms;
    struct secret *refresh_token, *refresh_root; /* if the endpoint gave a new one */
    struct error problem;                        /* if there is no token */
    int64_t retry_after_ms;                      /* as the endpoint asked, or 0 */
};

/* keyd verifies the token itself, and takes only the peer's address on the worker's word. */
struct ipc_enrolment {
    char *token;
    char *proxy; /* [https://]HOST:PORT, as the agent will reach it */
    struct ip peer;

    bool is_pending;              /* nothing is decided yet, so ask again in a moment */
    enum reason refusal;          /* if none, `credentials` are the new agent's, as JSON */
    struct error message, detail; /* for the sender; for the operator, if there is more to say */
    unsigned retry_after_s;
    char agent[RECORD_NAME_LENGTH_MAX + 1];
    char *subject; /* NULL unless the token was trusted */
    struct buffer credentials;
};

/* If keyd issues its certificate, the store's change counter comes as a descriptor. */
struct ipc_console_hello {
    unsigned char token_digest[SECRET_DIGEST_SIZE];
    struct text_list hosts;
};

/* The console parses HTTP, and passes on what the API needs. A field that is absent is NULL. */
struct ipc_console {
    char *method, *path, *query, *token;
    char *if_match, *if_none_match, *idempotency_key;
    bool repeats_idempotency_key;
    struct ip peer;
    /* The body has not been read yet. If keyd would take one so long, the status is 100. */
    bool is_head_only;
    uint64_t declared_length; /* 0 if there is none */
    struct buffer body;

    bool is_authenticated;
    unsigned status;
    struct text_list fields; /* each as `Name: value` */
    struct buffer answer;    /* or else the body is read from the request's one descriptor */
};

struct ipc_request {
    enum ipc_request_kind kind;
    union {
        struct ipc_hello hello;
        struct ipc_certificate certificate;
        struct ipc_log log;
        struct ipc_sync sync;
        struct ipc_meter meter;
        struct ipc_settlement settlement;
        struct ipc_capture capture;
        struct ipc_notes notes;
        struct ipc_approval approval;
        struct ipc_renewal renewal;
        struct ipc_enrolment enrolment;
        struct ipc_console_hello console_hello;
        struct ipc_console console;
    };

    /* Of the answer. */
    bool succeeded;
    struct error error; /* for the operator, if not */
    /* Freeing the request closes them. A posted approval and a renewal have their lock here. */
    struct ipc_fds fds;

    atomic_uint references;
    struct ipc_peer *peer; /* while it is a job */
};

/* Zeroed, but for its buffers, which are ready for use. NULL without memory. */
MUST_CHECK struct ipc_request *ipc_request_new(enum ipc_request_kind kind);
/* Accepts NULL; fits SCOPED. A job that is running keeps the request until it is done. */
void ipc_request_free(struct ipc_request **request);

/* The two messages. Each leaves out what belongs to the other. */
void ipc_request_write(struct wire *wire, struct ipc_request *request);
/* NULL if the bytes are no request, or without memory. */
MUST_CHECK struct ipc_request *ipc_request_read(struct slice message);
void ipc_wire_answer(struct wire *wire, struct ipc_request *request);
