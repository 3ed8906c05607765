/*
 * All that a worker may ask of the privileged side, which holds the store and the lasting keys. A
 * request is plain data that it owns, and names records without pointing to them: the other side
 * looks each up in its own policy, and takes a worker's word for as little as it can.
 *
 * Each request may wait for the disk, so it runs as a job and no event loop waits for it.
 */
#pragma once

#include <stdatomic.h>

#include "proxy/audit/record.h"
#include "proxy/net/job.h"
#include "proxy/policy/model/exemption.h"
#include "proxy/policy/model/rate.h"
#include "proxy/policy/model/secret_record.h"
#include "tokenizer/scan/issued.h"
#include "tokenizer/swap/swap.h"

enum ipc_request_kind {
    /* Counts one request on all the meters, or on none. A use is on the disk when it is done. */
    IPC_METER_CHARGE,
    /* Gives back the uses of a charge, for a request that was never sent. */
    IPC_METER_REFUND,
    /* Stores the tokens of one response as secrets of one agent, and records that. */
    IPC_CAPTURE,
    /* Notes which hosts have returned secrets (returned_by.h), or a registry's realm (realms.h). */
    IPC_NOTE_RETURNS,
    IPC_NOTE_REALM,
    /* Lets a request wait for a person; looks for the answer; clears away what no longer waits. */
    IPC_APPROVAL_POST,
    IPC_APPROVAL_LOOK,
    IPC_APPROVAL_TIDY,
    /* From the first to the second, no other thread or process can renew the same secret. */
    IPC_RENEWAL_BEGIN,
    IPC_RENEWAL_END,
};

enum {
    METERS_MAX = SWAPS_MAX + 1, /* a request's secrets, and its agent */
    CAPTURED_PER_AGENT_MAX = 100,
    APPROVAL_BODY_MAX = 1024 * 1024,
    APPROVAL_PERSON_SIZE = 128,
};

/* A name that was removed and added again is another thing, so a record is known by both. */
struct record_ref {
    char name[RECORD_NAME_LENGTH_MAX + 1];
    char uid[RECORD_UID_SIZE];
};

struct record_ref record_ref_of(const struct record *record);

struct meter {
    char uid[RECORD_UID_SIZE];
    struct rate rate;
    int64_t uses; /* 0: no limit, and none are counted */
};

struct meters {
    struct meter items[METERS_MAX];
    size_t count;
};

struct meter_verdict {
    enum {
        METER_PASSED,
        METER_TOO_SOON,
        METER_EXHAUSTED
    } outcome;
    size_t index;    /* of the meter that refused */
    int64_t wait_ms; /* until all the rates have room */
};

struct ipc_meter {
    struct meters meters;
    struct meter_verdict verdict; /* the answer to a charge */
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

/*
 * Told once of each request that has begun to wait, on the thread of its worker, which it must not
 * hold up. `shown` has no body, and is borrowed for the call. `waiting` may be NULL.
 */
struct approval_observer {
    void (*waiting)(void *context, const cJSON *shown);
    void *context;
};

struct ipc_approval {
    /* To post. The request then waits for as long as this one lives. */
    cJSON *shown;       /* what the person sees, masked and with no body: see docs/approvals.md */
    struct buffer body; /* masked, but not printable; it is released once it is posted */
    char destination[EXEMPTION_DESTINATION_SIZE]; /* what a timed approval would cover */

    /* To look. */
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

struct ipc_request {
    enum ipc_request_kind kind;
    union {
        struct ipc_meter meter;
        struct ipc_capture capture;
        struct ipc_notes notes;
        struct ipc_approval approval;
        struct ipc_renewal renewal;
    };

    /* Of the answer. */
    bool succeeded;
    struct error error; /* for the operator, if not */
    int lock; /* of a posted approval or a renewal, or -1; freeing the request gives it up */

    atomic_uint references;
    struct ipc_peer *peer;
};

/* Zeroed, but for an approval's `body`, which is ready for use. NULL without memory. */
MUST_CHECK struct ipc_request *ipc_request_new(enum ipc_request_kind kind);
/* Accepts NULL; fits SCOPED. A job that is running keeps the request until it is done. */
void ipc_request_free(struct ipc_request **request);

struct snapshot;

/* Told of each new policy, on some other thread. The snapshot is borrowed for the call. */
struct ipc_policy_sink {
    /* With `is_outdated`, there is a newer one that could not be loaded, so nothing is allowed. */
    void (*publish)(void *context, struct snapshot *snapshot, uint64_t stamp, bool is_outdated);
    void *context;
};

/* The privileged side, as workers see it. Any thread may call these. */
struct ipc_peer {
    struct job_runner *jobs;
    void (*serve)(struct ipc_peer *peer, struct ipc_request *request);
    /* It rises with every commit to the store by any process, and costs no system call. */
    uint64_t (*stamp)(struct ipc_peer *peer);
    /* Publishes the present policy to the sink before it returns, and later ones as they come. */
    void (*subscribe)(struct ipc_peer *peer, struct ipc_policy_sink sink);
    /* Asks for the next to be published at once, since a request waits for it. */
    void (*wake)(struct ipc_peer *peer);
};

/*
 * The job's result is the request with its answer; leave the request alone until then. The job has
 * a reference of its own, so the caller may free the request at once, or keep it to send again. See
 * job_start for the rest. NULL if the request is, without memory, or if too many jobs wait.
 */
MUST_CHECK struct job *ipc_start(struct ipc_peer *peer, struct ipc_request *request,
                                 const void *asker, struct task *owner);
