#include "proxy/run/listeners.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/server/dns.h"

enum {
    DNS_PORT = 53
};

struct listeners_ctx {
    struct server_options *options;
    int helper;
    const char *agent;
    const struct published_ports *published;
    bool on_loopback; /* which of the patterns this pass is for */
};

static struct endpoint endpoint_of(const char *address, uint16_t port)
{
    struct endpoint endpoint = {.port = port};
    return ip_parse(slice_of(address), &endpoint.ip) ? endpoint : (struct endpoint){0};
}

static bool open_listener(const struct listeners_ctx *ctx, enum listener_kind kind,
                          struct endpoint address)
{
    struct server_options *options = ctx->options;
    errno = EMFILE;
    int fd = options->listener_count < SERVER_PLANS_MAX
                 ? netns_helper_listen(ctx->helper, &address, SOCK_STREAM)
                 : -1;
    if (fd < 0)
        return false;
    struct listener_plan *plan = &options->listeners[options->listener_count++];
    *plan = (struct listener_plan){
        .kind = kind,
        .is_bound = true,
        .stream_fd = fd,
        .datagram_fd =
            kind == LISTENER_DNS ? netns_helper_listen(ctx->helper, &address, SOCK_DGRAM) : -1,
        .agent = ctx->agent,
        .stands_for = address.port,
        .answer = endpoint_of(DNS_ANSWER, 0).ip,
    };
    return kind != LISTENER_DNS || plan->datagram_fd >= 0;
}

static uint16_t proxy_port(const struct listeners_ctx *ctx)
{
    struct sockaddr_in address = {0};
    (void)getsockname(ctx->options->listeners[0].stream_fd, (struct sockaddr *)&address,
                      &(socklen_t){sizeof address});
    return ntohs(address.sin_port);
}

/* Two rules may name one port, and a system may have no IPv6. */
static void open_port(const struct listeners_ctx *ctx, const char *address, uint16_t port,
                      const struct host *tunnel)
{
    const struct endpoint endpoint = endpoint_of(address, port);
    if (!(tunnel ? netns_helper_tunnel(ctx->helper, &endpoint, tunnel, proxy_port(ctx))
                 : open_listener(ctx, LISTENER_TRANSPARENT, endpoint)) &&
        errno == EMFILE && strcmp(address, DNS_ANSWER) != 0)
        text_notice("warning: the rules name too many ports to open the host's port %u", port);
}

static void open_loopback(const struct listeners_ctx *ctx, const struct host *host, uint16_t port,
                          bool tunnel)
{
    if (published_ports_have(ctx->published, port))
        return;
    open_port(ctx, host->is_ip ? host->name : "127.0.0.1", port, tunnel ? host : NULL);
    if (!host->is_ip)
        open_port(ctx, "::1", port, tunnel ? host : NULL);
}

/* A listener opens nothing by itself: the rules judge each request that comes to it. */
static void open_for_pattern(const struct listeners_ctx *ctx, const char *text, bool tunnel)
{
    struct pattern pattern;
    struct error ignored;
    if (!pattern_parse(slice_of(text), PATTERN_ALLOW, &pattern, &ignored))
        return;
    struct ip ip;
    bool is_local = host_is_localhost(&pattern.host) ||
                    (ip_parse(slice_of(pattern.host.name), &ip) && ip_is_loopback(&ip));
    if (!is_local && !ctx->on_loopback && pattern.port && !tunnel && !pattern.host.is_ip)
        open_port(ctx, DNS_ANSWER, pattern.port, NULL);
    if (!is_local || !ctx->on_loopback)
        return;
    if (pattern.port)
        open_loopback(ctx, &pattern.host, pattern.port, tunnel);
    for (enum scheme scheme = SCHEME_HTTPS; !pattern.port && scheme <= SCHEME_HTTP; scheme++) {
        if (!pattern.has_scheme || pattern.scheme == scheme)
            open_loopback(ctx, &pattern.host, scheme_default_port(scheme), tunnel);
    }
}

static void open_for_rule(void *ctx, const struct rule_record *rule)
{
    if (rule->action == RULE_ALLOW)
        open_for_pattern(ctx, rule->pattern, rule->tunnel);
}

static void open_for_policy(struct listeners_ctx *ctx, const struct snapshot *snapshot,
                            const struct agent *agent)
{
    const struct text_list *grants = &agent_record_of(agent)->secrets;
    for (size_t i = 0; i < grants->count; i++) {
        const struct secret_record *secret = snapshot_secret(snapshot, slice_of(grants->items[i]));
        for (size_t k = 0; k < secret->hosts.count; k++)
            open_for_pattern(ctx, secret->hosts.items[k], false);
    }
    snapshot_each_rule(snapshot, agent, open_for_rule, ctx);
}

bool run_listeners_open(struct server_options *options, int helper, const struct snapshot *snapshot,
                        const struct agent *agent, const struct published_ports *published,
                        struct error *error)
{
    struct listeners_ctx ctx = {options, helper, agent_name(agent), published, .on_loopback = true};
    const uint16_t http = scheme_default_port(SCHEME_HTTP);
    const uint16_t https = scheme_default_port(SCHEME_HTTPS);
    if (!open_listener(&ctx, LISTENER_PROXY, endpoint_of("127.0.0.1", 0)) ||
        !open_listener(&ctx, LISTENER_DNS, endpoint_of("127.0.0.1", DNS_PORT)) ||
        !open_listener(&ctx, LISTENER_TRANSPARENT, endpoint_of(DNS_ANSWER, http)) ||
        !open_listener(&ctx, LISTENER_TRANSPARENT, endpoint_of(DNS_ANSWER, https)))
        return error_set_errno(error, "cannot listen in the sandbox's network namespace");
    /* Those on loopback come first, since a client has no other way to them. */
    open_for_policy(&ctx, snapshot, agent);
    ctx.on_loopback = false;
    open_for_policy(&ctx, snapshot, agent);
    return true;
}

void run_listeners_close(struct server_options *options)
{
    for (size_t i = 0; i < options->listener_count && options->listeners[i].is_bound; i++) {
        file_close(&options->listeners[i].stream_fd);
        file_close(&options->listeners[i].datagram_fd);
    }
}
