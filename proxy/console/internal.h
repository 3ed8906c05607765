/* What the files of the console share. */
#pragma once

#include "proxy/api/route.h"
#include "proxy/console/answer.h"
#include "proxy/console/certificate.h"
#include "proxy/console/console.h"
#include "proxy/console/outflow.h"
#include "proxy/http/http1.h"

enum {
    KNOWN_TOKENS_MAX = 256
};

enum console_phase {
    CONSOLE_SNIFFING, /* TLS or plain HTTP? */
    CONSOLE_CERTIFYING,
    CONSOLE_HANDSHAKE,
    CONSOLE_IDLE,
    CONSOLE_ADMITTING, /* keyd judges the head, before the body is read */
    CONSOLE_READING,
    CONSOLE_ASKING,
    CONSOLE_SENDING,
    CONSOLE_CLOSING,
    CONSOLE_CLOSED,
};

struct console_conn {
    struct console *console;
    struct ip peer;
    struct task task, deadline;
    struct stream *stream;
    struct http1 *http1;
    enum console_phase phase;
    uint64_t awaited_stamp; /* see console_certificate_is_current */
    bool has_tls;
    bool is_known;                /* keyd accepted the token of its last request */
    int64_t opened_ms, active_ms; /* A stranger's requests do not move the second. */

    /* While a request is being answered. */
    struct channel *channel;
    const struct http_head *request;
    const struct api_route *route; /* may be NULL */
    uint64_t token_tag;
    struct ipc_request *query;
    struct job *job;
    struct outflow *outflow;
    size_t progress; /* bytes of a body, since the deadline was last put off */
    size_t held;     /* the length of its body */
    bool is_streaming;

    TAILQ_ENTRY(console_conn) link;
};

struct console {
    struct loop *loop;
    struct console_site site;
    struct console_certificate *certificate; /* NULL for plain HTTP */
    struct listener *listener;
    struct task accept_task, certificate_task;
    const int *channels;
    struct job_runner *queues[QUEUE_COUNT];
    TAILQ_HEAD(, console_conn) conns;
    size_t conn_count, conns_max;

    /* The tags of tokens that keyd has lately accepted. They only decide whose turn it is. */
    uint64_t known_tags[KNOWN_TOKENS_MAX];
    size_t next_known;
};

/* conn.c. The first takes the socket. */
void console_conn_start(struct console *console, int fd, const struct ip *peer);
void console_conn_free(struct console_conn *conn);

/* call.c: one request, from its head to the end of its answer. Each returns the next phase. */
enum console_phase console_call_begin(struct console_conn *conn, struct channel *channel,
                                      struct channel_event event);
enum console_phase console_call_advance(struct console_conn *conn);
enum console_phase console_call_time_out(struct console_conn *conn);
void console_call_release(struct console_conn *conn);
