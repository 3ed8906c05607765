#include "proxy/cli/origin_options.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/base/duration.h"

#define DEFAULT_SILENCE "15m"

const struct cli_option upstream_ca_option = {
    .name = "upstream-ca",
    .value = "FILE",
    .repeats = true,
    .environment = "COATCHECK_UPSTREAM_CA",
    .help = "Trust these certificates beside the system's roots",
};
const struct cli_option connect_to_option = {
    .name = "connect-to",
    .value = "HOST:PORT:ADDR:PORT",
    .repeats = true,
    .environment = "COATCHECK_CONNECT_TO",
    .help = "Dial ADDR:PORT for HOST:PORT, and still verify HOST",
};
const struct cli_option parent_option = {
    .name = "parent-proxy",
    .value = "URL",
    .environment = "COATCHECK_PARENT_PROXY",
    .help = "Reach every origin through this http:// or https:// proxy",
};
const struct cli_option parent_secret_option = {
    .name = "parent-secret",
    .value = "NAME",
    .environment = "COATCHECK_PARENT_SECRET",
    .help = "The guard-only secret that holds the parent's USER:PASSWORD",
};
const struct cli_option parent_dns_option = {
    .name = "parent-dns",
    .value = "WHO",
    .environment = "COATCHECK_PARENT_DNS",
    .help = "Who resolves names: both (the default), parent or local",
};
const struct cli_option silence_option = {
    .name = "silence-timeout",
    .value = "DURATION",
    .environment = "COATCHECK_SILENCE_TIMEOUT",
    .help = "End an exchange that is silent this long; by default " DEFAULT_SILENCE,
};

static bool read_upstream_cas(struct call *call, struct server_options *options)
{
    options->upstream_ca_count = call_count(call, &upstream_ca_option);
    if (options->upstream_ca_count > SERVER_UPSTREAM_CAS_MAX)
        return call_misuse(call, "--upstream-ca may be given at most %d times",
                           SERVER_UPSTREAM_CAS_MAX);
    for (size_t i = 0; i < options->upstream_ca_count; i++)
        options->upstream_cas[i] = call_value_at(call, &upstream_ca_option, i);
    return true;
}

static bool read_redirects(struct call *call, struct server_options *options)
{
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

static bool read_silence(struct call *call, struct server_options *options)
{
    const char *text = call_value(call, &silence_option);
    return duration_parse(slice_of(text ? text : DEFAULT_SILENCE), &options->silence_ms,
                          &call->error) ||
           call_blame(call, &silence_option);
}

bool origin_options_read(struct call *call, struct server_options *options)
{
    return read_upstream_cas(call, options) && read_redirects(call, options) &&
           read_parent(call, &options->parent) && read_silence(call, options);
}
