/* `connect`: a tunnel on stdin and stdout. It runs on the agent's computer, and has no home. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/address.h"
#include "proxy/base/proxy_url.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/net/blocking.h"
#include "proxy/origin/parent.h"
#include "tokenizer/base/encode.h"

enum {
    TIMEOUT_MS = 60 * 1000,
    REFUSAL_LINES_MAX = 8,
};

/* A connection to the proxy, and the tunnel that runs through it. */
struct connect_tunnel {
    struct trust *trust;
    struct blocking proxy;
    struct buffer *received;
    struct host host;
    uint16_t port;
    struct error *error;
};

static void tunnel_release(struct connect_tunnel *tunnel)
{
    blocking_release(&tunnel->proxy);
    trust_free(&tunnel->trust);
}

/* An https proxy is verified against the system's roots, or $SSL_CERT_FILE. */
static bool connect_to(struct connect_tunnel *tunnel, const struct destination *proxy)
{
    const struct blocking_peer peer = {.title = "the proxy", .destination = proxy};
    if (!blocking_connect(&tunnel->proxy, &peer, tunnel->error))
        return false;
    if (proxy->scheme == SCHEME_HTTPS) {
        tunnel->trust = trust_new(tunnel->error);
        if (!tunnel->trust ||
            !blocking_start_tls(&tunnel->proxy, &peer, tunnel->trust, tunnel->error))
            return false;
    }
    tunnel->received = blocking_received(&tunnel->proxy);
    return true;
}

static bool read_target(struct call *call, struct connect_tunnel *tunnel)
{
    struct slice host = slice_of(call->operands[0]);
    struct ip ip; /* ssh gives an IPv6 address without brackets. */
    tunnel->host.is_ip = ip_parse(host, &ip);
    if (tunnel->host.is_ip)
        ip_format(&ip, tunnel->host.name);
    else if (!host_parse(host, &tunnel->host))
        return call_misuse(call, "HOST must be a name or an IP address, with no port");
    uint64_t port = 0;
    if (!slice_to_number(slice_of(call->operands[1]), UINT16_MAX, &port) || !port)
        return call_misuse(call, "PORT must be a number from 1 to 65535");
    tunnel->port = (uint16_t)port;
    return true;
}

/* No error quotes the URL, which holds the agent's key. */
static bool read_proxy(struct destination *proxy, struct secret **login, struct error *error)
{
    struct slice url = slice_of(getenv("https_proxy"));
    if (!url.length)
        url = slice_of(getenv("HTTPS_PROXY"));
    if (!url.length)
        return error_set(error, "https_proxy is not set; 'coatcheck env' gives it");

    size_t start = slice_find(url, SLICE("://"));
    start = start < url.length ? start + strlen("://") : 0;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    struct slice rest = slice_drop(url, start);
    if (slice_contains(rest, SLICE("@"))) {
        percent_decode(&text, slice_cut(&rest, '@'));
        *login = text.failed ? NULL : secret_new(buffer_view(&text));
        if (!*login)
            return error_set(error, "the credentials in https_proxy are too long");
        buffer_clear(&text);
    }
    buffer_append(&text, slice_take(url, start));
    buffer_append(&text, rest);
    return (!text.failed && proxy_url_parse(buffer_view(&text), proxy)) ||
           error_set(error, "https_proxy is not a URL like http://AGENT:KEY@HOST:PORT");
}

/* `name` is in lower case, with its colon. */
static struct slice field_value(struct slice head, struct slice name)
{
    while (head.length) {
        struct slice line = slice_cut(&head, '\n');
        line = slice_drop(slice_starts_with_nocase(line, name) ? line : SLICE(""), name.length);
        if (line.length)
            return slice_trim(slice_cut(&line, '\r'));
    }
    return SLICE("");
}

/* What was received begins with the whole head of a refusal. Returns false. */
static bool report_refusal(struct connect_tunnel *tunnel)
{
    struct parent_answer answer = {0};
    uint64_t length = 0;
    while (parent_read_answer(buffer_view(tunnel->received), &answer) == IO_OK &&
           slice_to_number(field_value(answer.head, SLICE("content-length:")), PARENT_ANSWER_MAX,
                           &length) &&
           answer.rest.length < length && blocking_wait(&tunnel->proxy))
        continue;

    struct slice status = slice_drop(answer.head, strlen("HTTP/1.1 "));
    status = slice_cut(&status, '\n');
    status = slice_cut(&status, '\r');
    text_notice("the proxy refused: %.*s", SLICE_ARGS(status));
    const struct slice prefix = SLICE("coatcheck: ");
    struct slice body = slice_take(answer.rest, length);
    for (int i = 0; i < REFUSAL_LINES_MAX && body.length; i++) {
        struct slice line = slice_cut(&body, '\n');
        if (slice_starts_with(line, prefix)) /* A notice begins so by itself. */
            line = slice_drop(line, prefix.length);
        if (line.length)
            text_notice("%.*s", SLICE_ARGS(line));
    }
    return false;
}

static bool open_tunnel(struct connect_tunnel *tunnel, const struct secret *login)
{
    SCOPED(buffer_release) struct buffer request = BUFFER_UP_TO(BLOCKING_PIECE_MAX);
    parent_append_connect(&request, &tunnel->host, tunnel->port, login);
    if (request.failed || !blocking_queue(&tunnel->proxy, buffer_view(&request)))
        return error_no_memory(tunnel->error);

    struct parent_answer answer;
    enum io state = IO_WAIT;
    while (state == IO_WAIT && blocking_wait(&tunnel->proxy))
        state = parent_read_answer(buffer_view(tunnel->received), &answer);
    if (state != IO_OK)
        return error_set(tunnel->error, "the proxy gave no HTTP answer; is https_proxy right?");
    if (answer.status >= 300)
        return report_refusal(tunnel);
    buffer_drain(tunnel->received, buffer_length(tunnel->received) - answer.rest.length);
    return true;
}

/* Without a tunnel rule, coatcheck accepts the CONNECT and refuses what is said within it. */
static bool is_refused_within(struct connect_tunnel *tunnel)
{
    struct parent_answer answer;
    if (parent_read_answer(buffer_view(tunnel->received), &answer) != IO_OK)
        return false;
    struct slice reason = field_value(answer.head, SLICE("coatcheck-reason:"));
    if (!reason.length)
        return false;
    bool not_http = slice_equal(reason, slice_of(reason_name(REASON_BAD_REQUEST)));
    (void)report_refusal(tunnel);
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&tunnel->host, tunnel->port, authority);
    if (not_http)
        text_notice("what is not HTTP needs a rule: coatcheck allow %s --tunnel", authority);
    return true;
}

static bool deliver(struct connect_tunnel *tunnel)
{
    for (struct slice bytes; (bytes = buffer_view(tunnel->received)).length;) {
        ssize_t size = write(STDOUT_FILENO, bytes.data, bytes.length);
        if (size >= 0)
            buffer_drain(tunnel->received, (size_t)size);
        else if (errno == EAGAIN)
            (void)poll(&(struct pollfd){STDOUT_FILENO, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR)
            return error_set_errno(tunnel->error, "cannot write to stdout");
    }
    return true;
}

/* IO_CLOSED at the end of stdin. */
static enum io take_stdin(struct connect_tunnel *tunnel)
{
    char block[BLOCKING_PIECE_MAX];
    ssize_t size = read(STDIN_FILENO, block, sizeof block);
    if (size == 0) {
        blocking_queue_end(&tunnel->proxy);
        return IO_CLOSED;
    }
    if (size > 0 ? blocking_queue(&tunnel->proxy, (struct slice){block, (size_t)size})
                 : errno == EAGAIN || errno == EINTR)
        return IO_WAIT;
    error_set_errno(tunnel->error, "cannot pass stdin on");
    return IO_FAILED;
}

/* The end of stdin closes only our direction. The far end's close ends it all. */
static bool relay(struct connect_tunnel *tunnel)
{
    struct blocking *proxy = &tunnel->proxy;
    enum io source = IO_WAIT;
    for (bool first = true; source != IO_FAILED;) {
        if (first && is_refused_within(tunnel))
            return false;
        first = first && !buffer_length(tunnel->received);
        if (!deliver(tunnel))
            return false;
        if (proxy->input != IO_WAIT)
            return proxy->input == IO_CLOSED || error_set(tunnel->error, "the tunnel was cut");
        bool unsent = blocking_flush(proxy);
        if (proxy->send_failed) /* What the far end said last is still to be read. */
            source = IO_CLOSED;
        if (source == IO_CLOSED && !unsent)
            (void)shutdown(proxy->fd, SHUT_WR);

        struct pollfd wanted[] = {{proxy->fd, unsent ? POLLIN | POLLOUT : POLLIN, 0},
                                  {source == IO_WAIT && !unsent ? STDIN_FILENO : -1, POLLIN, 0}};
        if (poll(wanted, COUNT_OF(wanted), -1) < 0 && errno != EINTR)
            return error_set_errno(tunnel->error, "cannot wait");
        if (wanted[0].revents & ~POLLOUT)
            blocking_receive(proxy);
        if (wanted[1].revents)
            source = take_stdin(tunnel);
    }
    return false;
}

static bool run_connect(struct call *call)
{
    SCOPED(tunnel_release)
    struct connect_tunnel tunnel = {.proxy = blocking_unconnected(TIMEOUT_MS),
                                    .error = &call->error};
    struct destination proxy = {0};
    SCOPED(secret_free) struct secret *login = NULL;
    return read_target(call, &tunnel) && read_proxy(&proxy, &login, &call->error) &&
           connect_to(&tunnel, &proxy) && open_tunnel(&tunnel, login) && relay(&tunnel);
}

const struct command connect_command = {
    .name = "connect",
    .operands = "HOST PORT",
    .summary = "Join stdin and stdout to a host through the proxy, as for ssh",
    .details = "It runs on the agent's computer, needs no home, and finds the proxy in\n"
               "$https_proxy. What is not HTTP needs a rule: allow HOST:PORT --tunnel.\n"
               "In ssh's configuration: ProxyCommand coatcheck connect %h %p",
    .example = "coatcheck connect git.example.com 22",
    .run = run_connect,
    .remote = {.place = PLACE_ANYWHERE},
};
