#include "proxy/server/dns.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/exchange/lookup.h"
#include "proxy/net/stream.h"

enum {
    HEADER_SIZE = 12,
    LABEL_MAX = 63,
    OPT_SIZE = 11,
    IPV4_SIZE = 4,
    TTL_SECONDS = 60,

    FLAG_REPLY = 0x8000,
    FLAGS_OPCODE = 0x7800,
    FLAG_AUTHORITATIVE = 0x0400,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
    POINTER = 0xc000,

    TYPE_A = 1,
    TYPE_OPT = 41,
    CLASS_INTERNET = 1,

    TURN_MAX = 32, /* queries or connections, before others have their turn */
    CONNS_MAX = 256,
    CONN_TIMEOUT_MS = 10 * 1000,
    PREFIX_SIZE = 2,
};

/* Reading a query and writing its reply (RFC 1035 section 4). */

static uint16_t word_at(struct slice bytes, size_t offset)
{
    return (uint16_t)((uint8_t)bytes.data[offset] << 8 | (uint8_t)bytes.data[offset + 1]);
}

/* A query's only name has nothing before it to point to, so compression is refused. */
static bool take_name(struct slice *rest, char name[static HOST_NAME_LENGTH_MAX + 1])
{
    size_t length = 0;
    while (rest->length) {
        size_t size = (uint8_t)rest->data[0];
        *rest = slice_drop(*rest, 1);
        if (!size)
            return true;
        if (size > LABEL_MAX || size > rest->length ||
            length + (length > 0) + size > HOST_NAME_LENGTH_MAX)
            return false;
        if (length)
            name[length++] = '.';
        for (size_t i = 0; i < size; i++)
            name[length++] = (char)(rest->data[i] ? rest->data[i] : '?');
        *rest = slice_drop(*rest, size);
    }
    return false;
}

static enum dns_code read_sections(struct slice message, struct dns_query *query)
{
    if (word_at(message, 2) & FLAGS_OPCODE)
        return DNS_NOT_IMPLEMENTED;
    const struct slice sections = slice_drop(message, HEADER_SIZE);
    struct slice rest = sections;
    uint16_t additional = word_at(message, 10);
    if (message.length > DNS_MESSAGE_MAX || word_at(message, 4) != 1 || word_at(message, 6) ||
        word_at(message, 8) || additional > 1 || !take_name(&rest, query->name) || rest.length < 4)
        return DNS_MALFORMED;
    query->type = word_at(rest, 0);
    bool internet = word_at(rest, 2) == CLASS_INTERNET;
    rest = slice_drop(rest, 4);
    query->question = slice_take(sections, sections.length - rest.length);

    /* The one additional record is OPT (RFC 6891 section 6.1.2). Its options mean nothing to us. */
    query->extended = additional && rest.length >= OPT_SIZE && !rest.data[0] &&
                      word_at(rest, 1) == TYPE_OPT && word_at(rest, 9) == rest.length - OPT_SIZE;
    if (!query->extended && (additional || rest.length))
        return DNS_MALFORMED;
    if (query->extended && rest.data[6])
        return DNS_BAD_VERSION;
    return internet ? DNS_OK : DNS_NOT_IMPLEMENTED;
}

bool dns_query_read(struct slice message, struct dns_query *query)
{
    if (message.length < HEADER_SIZE || word_at(message, 2) & FLAG_REPLY)
        return false;
    *query = (struct dns_query){.header = slice_take(message, HEADER_SIZE)};
    query->code = read_sections(message, query);
    return true;
}

const char *dns_query_type_name(const struct dns_query *query)
{
    static const char *const names[] = {
        [1] = "A",    [2] = "NS",    [5] = "CNAME", [6] = "SOA",   [12] = "PTR",   [15] = "MX",
        [16] = "TXT", [28] = "AAAA", [33] = "SRV",  [64] = "SVCB", [65] = "HTTPS",
    };
    return query->type < COUNT_OF(names) && names[query->type] ? names[query->type] : "OTHER";
}

static void append_word(struct buffer *out, unsigned word)
{
    buffer_append_byte(out, (char)(word >> 8));
    buffer_append_byte(out, (char)word);
}

void dns_reply_write(struct buffer *out, const struct dns_query *query, enum dns_code code,
                     const struct ip *address)
{
    bool answered = code == DNS_OK && query->type == TYPE_A;
    unsigned echoed = word_at(query->header, 2) & (FLAGS_OPCODE | FLAG_RECURSION_DESIRED);
    buffer_append(out, slice_take(query->header, 2));
    append_word(out, FLAG_REPLY | FLAG_AUTHORITATIVE | FLAG_RECURSION_AVAILABLE | echoed |
                         ((unsigned)code & 0xf));
    append_word(out, query->question.length > 0);
    append_word(out, answered);
    append_word(out, 0);
    append_word(out, query->extended);
    buffer_append(out, query->question);
    if (answered) {
        const unsigned words[] = {POINTER | HEADER_SIZE, TYPE_A,   CLASS_INTERNET, 0,
                                  TTL_SECONDS,           IPV4_SIZE};
        for (size_t i = 0; i < COUNT_OF(words); i++)
            append_word(out, words[i]);
        const struct slice mapped = {(const char *)address->bytes, sizeof address->bytes};
        buffer_append(out, slice_drop(mapped, mapped.length - IPV4_SIZE));
    }
    if (query->extended) {
        buffer_append_byte(out, '\0');
        append_word(out, TYPE_OPT);
        append_word(out, DNS_MESSAGE_MAX);
        append_word(out, (unsigned)code >> 4 << 8);
        append_word(out, 0);
        append_word(out, 0);
    }
}

/* The server. */

/* A TCP connection (RFC 7766). */
struct dns_conn {
    struct dns *dns;
    struct task task, deadline;
    struct stream *stream;
    struct endpoint peer;
    struct buffer input;
    uint64_t awaited_stamp;
    TAILQ_ENTRY(dns_conn) link;
};

struct dns {
    const struct listener_plan *plan;
    struct audit_writer *audit;
    struct subscription policy;
    struct task policy_task;

    struct listener *listener;
    struct task accept_task;
    TAILQ_HEAD(, dns_conn) conns; /* the oldest first */
    size_t conn_count;

    int fd;
    struct event readable;
    struct task datagram_task;
    /* The datagram in hand. One byte more than any query shows that it is too long. */
    char datagram[DNS_MESSAGE_MAX + 1];
    struct slice query;
    struct endpoint peer;
    /*
     * A reply must come from the address that its client asked. The query's header holds that as
     * packet information, so it is used again for the reply.
     */
    struct msghdr header;
    struct iovec part;
    struct sockaddr_storage sender;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo))];
    uint64_t awaited_stamp;
};

/*
 * An unknown client is refused, in a reply that is no longer than its query. So a forged source
 * address cannot use us to amplify traffic.
 */
static bool answer(struct dns *dns, const struct endpoint *peer, struct slice message,
                   struct buffer *reply)
{
    struct dns_query query;
    if (!dns_query_read(message, &query))
        return false;
    enum dns_code code = query.code;
    /* In a sandbox, app.localhost is the command's own server (RFC 6761 section 6.3). */
    struct host host;
    struct ip loopback;
    if (dns->plan->agent && code == DNS_OK && host_parse(slice_of(query.name), &host) &&
        host_is_localhost(&host) && ip_parse(SLICE("127.0.0.1"), &loopback)) {
        dns_reply_write(reply, &query, code, &loopback);
        return !reply->failed;
    }
    const struct lookup lookup = {*peer, dns->plan->agent, query.name, dns_query_type_name(&query)};
    if (code == DNS_OK && !lookup_judge(&lookup, dns->policy.view.snapshot, dns->audit))
        code = DNS_REFUSED;
    dns_reply_write(reply, &query, code, &dns->plan->answer);
    return !reply->failed;
}

static bool receive_datagram(struct dns *dns)
{
    dns->part = (struct iovec){dns->datagram, sizeof dns->datagram};
    dns->header = (struct msghdr){
        .msg_name = &dns->sender,
        .msg_namelen = sizeof dns->sender,
        .msg_iov = &dns->part,
        .msg_iovlen = 1,
        .msg_control = dns->control,
        .msg_controllen = sizeof dns->control,
    };
    ssize_t size = recvmsg(dns->fd, &dns->header, 0);
    dns->query = (struct slice){dns->datagram, size < 0 ? 0 : (size_t)size};
    return size >= 0 && endpoint_from_socket((struct sockaddr *)&dns->sender, &dns->peer);
}

static void serve_datagrams(struct task *task)
{
    struct dns *dns = CONTAINER_OF(task, struct dns, datagram_task);
    for (int i = 0; i < TURN_MAX && (dns->awaited_stamp || receive_datagram(dns)); i++) {
        if (!subscription_is_current(&dns->policy, &dns->awaited_stamp))
            return;
        SCOPED(buffer_release) struct buffer reply = BUFFER_UP_TO(DNS_MESSAGE_MAX);
        if (!answer(dns, &dns->peer, dns->query, &reply))
            continue;
        dns->part = (struct iovec){buffer_bytes(&reply), buffer_length(&reply)};
        (void)sendmsg(dns->fd, &dns->header, 0);
    }
    if (event_add(&dns->readable, NULL) != 0)
        task_wake_after(task, 0);
}

static void on_readable(evutil_socket_t fd, short events, void *task)
{
    (void)fd;
    (void)events;
    task_wake(task);
}

static void conn_free(struct dns_conn *conn)
{
    TAILQ_REMOVE(&conn->dns->conns, conn, link);
    conn->dns->conn_count--;
    task_cancel(&conn->task);
    task_cancel(&conn->deadline);
    stream_free(&conn->stream);
    buffer_release(&conn->input);
    free(conn);
}

static void on_deadline(struct task *task)
{
    conn_free(CONTAINER_OF(task, struct dns_conn, deadline));
}

/* IO_OK if there may be more to do. */
static enum io serve_query(struct dns_conn *conn)
{
    if (!stream_is_flushed(conn->stream))
        return IO_WAIT;
    struct slice input = buffer_view(&conn->input);
    size_t size = input.length < PREFIX_SIZE ? 0 : word_at(input, 0);
    if (size > DNS_MESSAGE_MAX)
        return IO_FAILED;
    if (input.length < PREFIX_SIZE + size)
        return stream_read(conn->stream, &conn->input);
    if (!subscription_is_current(&conn->dns->policy, &conn->awaited_stamp))
        return IO_WAIT;

    SCOPED(buffer_release) struct buffer reply = BUFFER_UP_TO(DNS_MESSAGE_MAX);
    if (!answer(conn->dns, &conn->peer, slice_take(slice_drop(input, PREFIX_SIZE), size), &reply))
        return IO_FAILED;
    buffer_drain(&conn->input, PREFIX_SIZE + size);
    struct buffer *output = stream_output(conn->stream);
    append_word(output, (unsigned)buffer_length(&reply));
    buffer_append(output, buffer_view(&reply));
    return IO_OK;
}

static void serve_conn(struct task *task)
{
    struct dns_conn *conn = CONTAINER_OF(task, struct dns_conn, task);
    enum io state = serve_query(conn);
    if (state == IO_OK)
        task_wake_after(task, 0);
    else if (state != IO_WAIT)
        conn_free(conn);
}

static void add_conn(struct dns *dns, const struct accepted_socket *accepted)
{
    struct dns_conn *conn = malloc(sizeof *conn);
    if (!conn) {
        close(accepted->fd);
        return;
    }
    *conn = (struct dns_conn){
        .dns = dns,
        .peer = accepted->peer,
        .input = BUFFER_UP_TO(PREFIX_SIZE + DNS_MESSAGE_MAX + STREAM_READ_MAX),
    };
    TAILQ_INSERT_TAIL(&dns->conns, conn, link);
    dns->conn_count++;
    task_init(&conn->task, dns->accept_task.loop, serve_conn);
    task_init(&conn->deadline, dns->accept_task.loop, on_deadline);
    task_wake_after(&conn->deadline, CONN_TIMEOUT_MS);
    conn->stream = stream_new(accepted->fd, &conn->task);
    if (conn->stream)
        task_wake(&conn->task);
    else
        conn_free(conn);
}

static void accept_conns(struct task *task)
{
    struct dns *dns = CONTAINER_OF(task, struct dns, accept_task);
    struct accepted_socket accepted;
    for (int i = 0; i < TURN_MAX && listener_accept(dns->listener, &accepted); i++)
        add_conn(dns, &accepted);
    for (struct dns_conn *oldest = TAILQ_FIRST(&dns->conns), *next;
         oldest && dns->conn_count > CONNS_MAX; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        conn_free(oldest);
    }
}

static void adopt_policy(struct task *task)
{
    struct dns *dns = CONTAINER_OF(task, struct dns, policy_task);
    subscription_refresh(&dns->policy);
    task_wake(&dns->datagram_task);
    for (struct dns_conn *conn = TAILQ_FIRST(&dns->conns); conn; conn = TAILQ_NEXT(conn, link))
        task_wake(&conn->task);
}

struct dns *dns_open(struct listener_plan *plan, struct loop *loop, struct audit_writer *audit,
                     struct policy_feed *feed, struct error *error)
{
    struct dns *dns = allocate_zeroed(1, sizeof *dns, error);
    if (!dns)
        return NULL;
    *dns = (struct dns){.plan = plan, .audit = audit, .fd = plan->datagram_fd};
    plan->datagram_fd = -1;
    TAILQ_INIT(&dns->conns);
    task_init(&dns->policy_task, loop, adopt_policy);
    task_init(&dns->accept_task, loop, accept_conns);
    task_init(&dns->datagram_task, loop, serve_datagrams);
    subscription_start(&dns->policy, feed, &dns->policy_task);
    dns->listener = listener_open(plan, &dns->accept_task);
    event_assign(&dns->readable, loop_base(loop), dns->fd, EV_READ, on_readable,
                 &dns->datagram_task);
    if (dns->listener || error_no_memory(error))
        task_wake(&dns->datagram_task);
    else
        dns_close(&dns);
    return dns;
}

void dns_close(struct dns **dns)
{
    struct dns *self = *dns;
    if (!self)
        return;
    for (struct dns_conn *conn = TAILQ_FIRST(&self->conns), *next; conn; conn = next) {
        next = TAILQ_NEXT(conn, link);
        conn_free(conn);
    }
    listener_close(&self->listener);
    event_del(&self->readable);
    file_close(&self->fd);
    subscription_end(&self->policy);
    task_cancel(&self->policy_task);
    task_cancel(&self->accept_task);
    task_cancel(&self->datagram_task);
    free(self);
    *dns = NULL;
}
