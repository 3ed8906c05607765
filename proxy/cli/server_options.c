#include "proxy/cli/server_options.h"
#include "proxy/base/proxy_url.h"
#include "proxy/base/text.h"
#include "proxy/server/dns.h"
#include "proxy/server/listener.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_SILENCE "15m"

const struct cli_option upstream_ca_option = {
    "upstream-ca", "FILE", .repeats = true, .environment = "COATCHECK_UPSTREAM_CA",
    .help = "Trust these certificates beside the system's roots"};
const struct cli_option connect_to_option = {
    "connect-to", "HOST:PORT:ADDR:PORT", .repeats = true, .environment = "COATCHECK_CONNECT_TO",
    .help = "Dial ADDR:PORT for HOST:PORT, and still verify HOST"};
const struct cli_option parent_option = {
    "parent-proxy", "URL", .environment = "COATCHECK_PARENT_PROXY",
    .help = "Reach every origin through this http:// or https:// proxy"};
const struct cli_option parent_secret_option = {
    "parent-secret", "NAME", .environment = "COATCHECK_PARENT_SECRET",
    .help = "The guard-only secret that holds the parent's USER:PASSWORD"};
const struct cli_option parent_dns_option = {
    "parent-dns", "WHO", .environment = "COATCHECK_PARENT_DNS",
    .help = "Who resolves names: both (the default), parent or local"};
const struct cli_option silence_option = {
    "silence-timeout", "DURATION", .environment = "COATCHECK_SILENCE_TIMEOUT",
    .help = "End an exchange that is silent this long; by default " DEFAULT_SILENCE};

static bool read_upstream_cas(struct call *call, struct node_settings *settings)
{
    settings->upstream_ca_count = call_count(call, &upstream_ca_option);
    if (settings->upstream_ca_count > UPSTREAM_CAS_MAX)
        return call_misuse(call, "--upstream-ca may be given at most %d times", UPSTREAM_CAS_MAX);
    for (size_t i = 0; i < settings->upstream_ca_count; i++)
        settings->upstream_cas[i].path = call_value_at(call, &upstream_ca_option, i);
    return true;
}

static bool read_redirects(struct call *call, struct server_options *options)
{
    options->redirect_count = call_count(call, &connect_to_option);
    options->redirects = calloc(options->redirect_count + 1, sizeof *options->redirects);
    if (!options->redirects)
        return error_no_memory(&call->error);
    for (size_t i = 0; i < options->redirect_count; i++) {
        struct slice text = slice_of(call_value_at(call, &connect_to_option, i));
        if (!redirect_parse(text, &options->redirects[i], &call->error))
            return call_blame(call, &connect_to_option);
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
    if (!proxy_url_parse(slice_of(url), &parent->address))
        return call_misuse(call, "--parent-proxy must be http://HOST:PORT or https://HOST:PORT");
    if (dns && strcmp(dns, "parent") == 0)
        parent->dns = PARENT_DNS_PARENT;
    else if (dns && strcmp(dns, "local") == 0)
        parent->dns = PARENT_DNS_LOCAL;
    else if (dns && strcmp(dns, "both") != 0)
        return call_misuse(call, "--parent-dns must be both, parent or local");
    return true;
}

bool origin_options_read(struct call *call, struct node_settings *settings)
{
    struct server_options *options = &settings->server;
    return read_upstream_cas(call, settings) && read_redirects(call, options) &&
           read_parent(call, &options->parent) &&
           call_duration(call, &silence_option, DEFAULT_SILENCE, &options->silence_ms);
}

#define DEFAULT_LISTEN "127.0.0.1:8877"

const struct cli_option listen_option = {
    "listen", "ADDR:PORT", .repeats = true, .environment = "COATCHECK_LISTEN",
    .help = "Where agents connect; by default " DEFAULT_LISTEN};
const struct cli_option listen_tls_option = {
    "listen-tls", "ADDR:PORT", .repeats = true, .environment = "COATCHECK_LISTEN_TLS",
    .help = "Where agents connect with TLS, as to an https:// proxy"};
const struct cli_option transparent_option = {
    "transparent", "ADDR:PORT", .repeats = true, .environment = "COATCHECK_TRANSPARENT",
    .help = "Take redirected traffic from agents known by their address"};
const struct cli_option dns_option = {
    "dns", "ADDR:PORT", .repeats = true, .environment = "COATCHECK_DNS",
    .help = "Answer those agents' lookups with " DNS_ANSWER "; forward none"};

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

bool listeners_read(struct call *call, struct server_options *options)
{
    size_t inherited = listener_inherited_count();
    bool given =
        inherited || call_count(call, &listen_option) || call_count(call, &listen_tls_option);
    if (!given && !add_listener(call, LISTENER_PROXY, DEFAULT_LISTEN, options))
        return false;
    for (enum listener_kind kind = 0; kind < COUNT_OF(listener_kinds); kind++) {
        const struct cli_option *option = listener_kinds[kind].option;
        for (size_t i = 0; i < call_count(call, option); i++) {
            if (!add_listener(call, kind, call_value_at(call, option, i), options))
                return false;
        }
    }
    return listener_inherit(inherited, options->listeners, &options->listener_count,
                            SERVER_LISTENERS_MAX, &call->error);
}

bool listeners_announce(const struct server_options *options, struct error *error)
{
    for (size_t i = 0; i < options->listener_count; i++) {
        char address[AUTHORITY_TEXT_SIZE];
        endpoint_format(&options->listeners[i].address, address);
        (void)printf("listening on %s%s\n", address,
                     listener_kinds[options->listeners[i].kind].remark);
    }
    return output_flush(error);
}

bool own_hosts_read(struct call *call, const struct cli_option *option, struct text_list *hosts)
{
    if (call_count(call, option) > CONSOLE_HOSTS_MAX)
        return call_misuse(call, "--%s may be given at most %d times", option->name,
                           CONSOLE_HOSTS_MAX);
    const char *text = NULL;
    for (size_t i = 0; (text = call_value_at(call, option, i)); i++) {
        struct host host;
        struct ip ip;
        if (ip_parse(slice_of(text), &ip))
            ip_format(&ip, host.name);
        else if (!host_parse(slice_of(text), &host))
            return call_misuse(call, "--%s: '%s' is not a host name or an address", option->name,
                               text);
        if (text_equal(host.name, OWN_HOST_NAME))
            return call_misuse(call, "--%s: " OWN_HOST_NAME " is the proxy's own name",
                               option->name);
        if (!text_list_add(hosts, host.name))
            return error_no_memory(&call->error);
    }
    return true;
}

#define DEFAULT_APPROVAL_TIMEOUT "5m"

const struct cli_option approval_timeout_option = {
    "approval-timeout", "DURATION", .environment = "COATCHECK_APPROVAL_TIMEOUT",
    .help = "How long a request waits for a person; by default " DEFAULT_APPROVAL_TIMEOUT};

const struct cli_option approval_webhook_option = {
    "approval-webhook", "URL", .environment = "COATCHECK_APPROVAL_WEBHOOK",
    .help = "Announce each waiting request with a POST to this URL"};

bool approval_options_read(struct call *call, struct node_settings *settings)
{
    struct server_options *options = &settings->server;
    if (!call_duration(call, &approval_timeout_option, DEFAULT_APPROVAL_TIMEOUT,
                       &options->approval_ms))
        return false;
    options->approval_webhook = call_value(call, &approval_webhook_option);
    struct slice url = slice_of(options->approval_webhook);
    return !options->approval_webhook ||
           (text_is_visible(url) &&
            url_parse(url, &(struct destination){0}, &(struct slice){0}, &(struct slice){0})) ||
           call_misuse(call, "--approval-webhook takes a URL like https://hooks.example.com/path, "
                             "with no user name");
}
