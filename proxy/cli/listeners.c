#include "proxy/cli/listeners.h"

#include <stdio.h>

#include "proxy/cli/output.h"
#include "proxy/server/activation.h"
#include "proxy/server/dns.h"

#define DEFAULT_LISTEN "127.0.0.1:8877"

const struct cli_option listen_option = {
    .name = "listen",
    .value = "ADDR:PORT",
    .repeats = true,
    .environment = "COATCHECK_LISTEN",
    .help = "Where agents connect; by default " DEFAULT_LISTEN,
};
const struct cli_option listen_tls_option = {
    .name = "listen-tls",
    .value = "ADDR:PORT",
    .repeats = true,
    .environment = "COATCHECK_LISTEN_TLS",
    .help = "Where agents connect with TLS, as to an https:// proxy",
};
const struct cli_option transparent_option = {
    .name = "transparent",
    .value = "ADDR:PORT",
    .repeats = true,
    .environment = "COATCHECK_TRANSPARENT",
    .help = "Take redirected traffic from agents known by their address",
};
const struct cli_option dns_option = {
    .name = "dns",
    .value = "ADDR:PORT",
    .repeats = true,
    .environment = "COATCHECK_DNS",
    .help = "Answer those agents' lookups with " DNS_ANSWER "; forward none",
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

bool listeners_read(struct call *call, struct server_options *options)
{
    size_t inherited = activation_count();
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
    return activation_adopt(inherited, options, &call->error);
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
