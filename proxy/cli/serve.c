#include <stdio.h>
#include <stdlib.h>

#include "proxy/cli/commands.h"
#include "proxy/cli/duration.h"
#include "proxy/cli/origin_options.h"
#include "proxy/cli/output.h"
#include "proxy/server/confine.h"
#include "proxy/server/dns.h"
#include "proxy/server/server.h"

#define DEFAULT_LISTEN "127.0.0.1:8877"
#define DEFAULT_DRAIN "30s"

static const struct cli_option listen_option = {
    .name = "listen",
    .value = "ADDR:PORT",
    .repeats = true,
    .environment = "COATCHECK_LISTEN",
    .help = "Where agents connect; by default " DEFAULT_LISTEN,
};
static const struct cli_option listen_tls_option = {
    .name = "listen-tls",
    .value = "ADDR:PORT",
    .repeats = true,
    .environment = "COATCHECK_LISTEN_TLS",
    .help = "Where agents connect with TLS, as to an https:// proxy",
};
static const struct cli_option transparent_option = {
    .name = "transparent",
    .value = "ADDR:PORT",
    .repeats = true,
    .environment = "COATCHECK_TRANSPARENT",
    .help = "Take redirected traffic from agents known by their address",
};
static const struct cli_option dns_option = {
    .name = "dns",
    .value = "ADDR:PORT",
    .repeats = true,
    .environment = "COATCHECK_DNS",
    .help = "Answer those agents' lookups with " DNS_ANSWER "; forward none",
};
static const struct cli_option workers_option = {
    .name = "workers",
    .value = "N",
    .environment = "COATCHECK_WORKERS",
    .help = "Threads; by default one for each processor, up to 16",
};
static const struct cli_option drain_option = {
    .name = "drain-timeout",
    .value = "DURATION",
    .environment = "COATCHECK_DRAIN_TIMEOUT",
    .help = "How long exchanges may run on after SIGTERM; by default " DEFAULT_DRAIN,
};

static const struct {
    const struct cli_option *option;
    const char *remark;
} listener_kinds[] = {
    [LISTENER_PROXY] = {&listen_option, ""},
    [LISTENER_TLS] = {&listen_tls_option, " with TLS"},
    [LISTENER_TRANSPARENT] = {&transparent_option, " for redirected traffic"},
    [LISTENER_DNS] = {&dns_option, " for DNS"},
};

static bool add_listener(struct call *call, enum listener_kind kind, const char *text,
                         struct server_options *options)
{
    if (options->listener_count == SERVER_LISTENERS_MAX)
        return call_misuse(call, "--listen and the other listeners may be given at most %d times",
                           SERVER_LISTENERS_MAX);
    struct listener_plan *plan = &options->listeners[options->listener_count++];
    plan->kind = kind;
    return (endpoint_parse(slice_of(text), &plan->address) &&
            ip_parse(SLICE(DNS_ANSWER), &plan->answer)) ||
           call_misuse(call,
                       "--%s: '%s' is not an IP address and a port, like " DEFAULT_LISTEN
                       " or [::1]:8877",
                       listener_kinds[kind].option->name, text);
}

static bool read_listeners(struct call *call, struct server_options *options)
{
    bool given = call_count(call, &listen_option) || call_count(call, &listen_tls_option);
    if (!given && !add_listener(call, LISTENER_PROXY, DEFAULT_LISTEN, options))
        return false;
    for (enum listener_kind kind = 0; kind < COUNT_OF(listener_kinds); kind++) {
        const struct cli_option *option = listener_kinds[kind].option;
        for (size_t i = 0; i < call_count(call, option); i++) {
            if (!add_listener(call, kind, call_value_at(call, option, i), options))
                return false;
        }
    }
    return true;
}

static bool read_workers(struct call *call, struct server_options *options)
{
    const char *text = call_value(call, &workers_option);
    uint64_t count = 0;
    if (text && (!slice_to_number(slice_of(text), SERVER_WORKERS_MAX, &count) || !count))
        return call_misuse(call, "--workers: '%s' is not a number from 1 to %d", text,
                           SERVER_WORKERS_MAX);
    options->workers = count;
    return true;
}

static bool read_drain(struct call *call, struct server_options *options)
{
    const char *text = call_value(call, &drain_option);
    return duration_parse(slice_of(text ? text : DEFAULT_DRAIN), &options->drain_ms,
                          &call->error) ||
           call_blame(call, &drain_option);
}

static bool announce(const struct server_options *options, struct error *error)
{
    for (size_t i = 0; i < options->listener_count; i++) {
        char address[AUTHORITY_TEXT_SIZE];
        endpoint_format(&options->listeners[i].address, address);
        (void)printf("listening on %s%s\n", address,
                     listener_kinds[options->listeners[i].kind].remark);
    }
    return output_flush(error);
}

static bool serve_with(struct call *call, struct server_options *options)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(server_free)
    struct server *server = home ? server_start(home, options, &call->error) : NULL;
    if (!server || !confine_process(&call->error) || !announce(options, &call->error))
        return false;
    server_run(server);
    return true;
}

static bool serve(struct call *call)
{
    struct server_options options = {0};
    bool served = read_listeners(call, &options) && origin_options_read(call, &options) &&
                  read_workers(call, &options) && read_drain(call, &options) &&
                  serve_with(call, &options);
    free(options.redirects);
    return served;
}

const struct command serve_command = {
    .name = "serve",
    .summary = "Run the proxy",
    .details = "Changes made by other commands hold at once, with no restart. SIGTERM or SIGINT\n"
               "stops new connections and lets running exchanges end; a second one cuts them.",
    .example = "coatcheck serve --listen 0.0.0.0:8877",
    .options = OPTIONS(&listen_option, &listen_tls_option, &transparent_option, &dns_option,
                       &workers_option, ORIGIN_OPTIONS, &drain_option),
    .run = serve,
};
