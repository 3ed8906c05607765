#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/cli/commands.h"
#include "proxy/cli/duration.h"
#include "proxy/cli/output.h"
#include "proxy/server/confine.h"
#include "proxy/server/dns.h"
#include "proxy/server/server.h"

#define DEFAULT_LISTEN "127.0.0.1:8877"
#define DEFAULT_SILENCE "15m"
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
static const struct cli_option parent_option = {
    .name = "parent-proxy",
    .value = "URL",
    .environment = "COATCHECK_PARENT_PROXY",
    .help = "Reach every origin through this http:// or https:// proxy",
};
static const struct cli_option parent_secret_option = {
    .name = "parent-secret",
    .value = "NAME",
    .environment = "COATCHECK_PARENT_SECRET",
    .help = "The guard-only secret that holds the parent's USER:PASSWORD",
};
static const struct cli_option parent_dns_option = {
    .name = "parent-dns",
    .value = "WHO",
    .environment = "COATCHECK_PARENT_DNS",
    .help = "Who resolves names: both (the default), parent or local",
};
static const struct cli_option workers_option = {
    .name = "workers",
    .value = "N",
    .environment = "COATCHECK_WORKERS",
    .help = "Threads; by default one for each processor, up to 16",
};
static const struct cli_option upstream_ca_option = {
    .name = "upstream-ca",
    .value = "FILE",
    .repeats = true,
    .environment = "COATCHECK_UPSTREAM_CA",
    .help = "Trust these PEM certificates beside the system's roots",
};
static const struct cli_option connect_to_option = {
    .name = "connect-to",
    .value = "HOST:PORT:ADDR:PORT",
    .repeats = true,
    .environment = "COATCHECK_CONNECT_TO",
    .help = "Dial ADDR:PORT for HOST:PORT, and still verify HOST",
};
static const struct cli_option silence_option = {
    .name = "silence-timeout",
    .value = "DURATION",
    .environment = "COATCHECK_SILENCE_TIMEOUT",
    .help = "End an exchange that is silent this long; by default " DEFAULT_SILENCE,
};
static const struct cli_option drain_option = {
    .name = "drain-timeout",
    .value = "DURATION",
    .environment = "COATCHECK_DRAIN_TIMEOUT",
    .help = "How long exchanges may run on after SIGTERM; by default " DEFAULT_DRAIN,
};

static bool count_up_to(struct call *call, const struct cli_option *option, size_t max,
                        size_t *count)
{
    *count = call_count(call, option);
    return *count <= max ||
           call_misuse(call, "--%s may be given at most %zu times", option->name, max);
}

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

/* No error quotes a value, which could be a password given in the wrong place. */
static bool read_parent(struct call *call, struct parent *parent)
{
    const char *url = call_value(call, &parent_option);
    const char *dns = call_value(call, &parent_dns_option);
    parent->secret_name = call_value(call, &parent_secret_option);
    if (!url)
        return (!dns && !parent->secret_name) ||
               call_misuse(call, "--parent-secret and --parent-dns need --parent-proxy");
    if (strchr(url, '@'))
        return call_misuse(call, "--parent-proxy takes no credentials; store USER:PASSWORD with "
                                 "'secret add NAME --guard-only', and give --parent-secret NAME");
    if (!parent_parse_url(slice_of(url), &parent->address))
        return call_misuse(call, "--parent-proxy must be http://HOST:PORT or https://HOST:PORT");
    if (dns && strcmp(dns, "parent") == 0)
        parent->dns = PARENT_DNS_PARENT;
    else if (dns && strcmp(dns, "local") == 0)
        parent->dns = PARENT_DNS_LOCAL;
    else if (dns && strcmp(dns, "both") != 0)
        return call_misuse(call, "--parent-dns must be both, parent or local");
    return true;
}

static bool read_origin_options(struct call *call, struct server_options *options)
{
    if (!count_up_to(call, &upstream_ca_option, SERVER_UPSTREAM_CAS_MAX,
                     &options->upstream_ca_count))
        return false;
    for (size_t i = 0; i < options->upstream_ca_count; i++)
        options->upstream_cas[i] = call_value_at(call, &upstream_ca_option, i);

    options->redirect_count = call_count(call, &connect_to_option);
    options->redirects = calloc(options->redirect_count + 1, sizeof *options->redirects);
    if (!options->redirects)
        return error_set(&call->error, "out of memory");
    for (size_t i = 0; i < options->redirect_count; i++) {
        struct slice text = slice_of(call_value_at(call, &connect_to_option, i));
        if (!redirect_parse(text, &options->redirects[i], &call->error))
            return call_blame(call, &connect_to_option);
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

static bool read_duration(struct call *call, const struct cli_option *option, const char *otherwise,
                          int64_t *ms)
{
    const char *text = call_value(call, option);
    return duration_parse(slice_of(text ? text : otherwise), ms, &call->error) ||
           call_blame(call, option);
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
    bool served = read_listeners(call, &options) && read_origin_options(call, &options) &&
                  read_parent(call, &options.parent) && read_workers(call, &options) &&
                  read_duration(call, &silence_option, DEFAULT_SILENCE, &options.silence_ms) &&
                  read_duration(call, &drain_option, DEFAULT_DRAIN, &options.drain_ms) &&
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
                       &workers_option, &upstream_ca_option, &connect_to_option, &parent_option,
                       &parent_secret_option, &parent_dns_option, &silence_option, &drain_option),
    .run = serve,
};
