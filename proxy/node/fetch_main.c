/*
 * The process that fetches an OIDC issuer's keys for keyd. It reads the issuer's URL on stdin, and
 * writes the reduced key set, or else the cause of its failure, on stdout. It holds no secret, and
 * is confined as a look-up is before it reads anything from the network.
 */
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/http/fetch.h"
#include "proxy/ipc/confine.h"
#include "proxy/ipc/lookup.h"
#include "proxy/node/internal.h"
#include "proxy/oidc/discovery.h"
#include "proxy/oidc/key_cache.h"
#include "proxy/origin/routes.h"

enum {
    /* Well within keyd's patience, so that it learns which server was silent. */
    SILENCE_MS = OIDC_FETCH_MAX_MS / 2
};

struct fetcher {
    const struct server_options *options;
    struct trust *trust;
};

static bool admit_address(void *context, const struct endpoint *address, struct error *error)
{
    const struct destination *server = context;
    return discovery_check_address(server->scheme, &address->ip, error);
}

/* A parent may choose any of a name's addresses, so all that are known here are judged. */
static bool judge_for_parent(const struct parent *parent, struct fetch *fetch,
                             struct endpoint *chosen, struct error *error)
{
    const struct host *host = &fetch->route->host;
    if (parent->dns == PARENT_DNS_PARENT && !host->is_ip)
        return true;
    struct addrinfo *found = NULL;
    int code =
        getaddrinfo(host->name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code)
        return (code == EAI_NONAME && parent->dns == PARENT_DNS_BOTH) ||
               error_set(error, "cannot find %s: %s", host->name, gai_strerror(code));
    bool is_open = true;
    for (const struct addrinfo *item = found; is_open && item; item = item->ai_next) {
        struct endpoint address;
        if (!endpoint_from_socket(item->ai_addr, &address))
            continue;
        is_open = !fetch->admit || fetch->admit(fetch->context, &address, error);
        /* Such a parent is given one address, and more of them can reach IPv4. */
        if (parent->dns == PARENT_DNS_LOCAL && !(fetch->dial && ip_is_v4(&chosen->ip))) {
            *chosen = (struct endpoint){address.ip, fetch->route->port};
            fetch->dial = chosen;
        }
    }
    freeaddrinfo(found);
    return is_open;
}

static bool check_status(unsigned status, struct error *error)
{
    if (status == 401 || status == 403)
        return error_set(error, "it wants a login (%u); give the identity its keys with --jwks",
                         status);
    return status == 200 || error_set(error, "it answered %u%s", status,
                                      status / 100 == 3 ? ", and no redirect is followed" : "");
}

static bool get(const struct fetcher *fetcher, struct slice url, struct buffer *body,
                struct error *error)
{
    const struct field fields[] = {
        {SLICE("Accept"), SLICE("application/json, application/jwk-set+json")},
        {SLICE("Accept-Encoding"), SLICE("identity")},
        {SLICE("User-Agent"), SLICE("coatcheck")},
    };
    struct fetch fetch = {.trust = fetcher->trust,
                          .silence_ms = SILENCE_MS,
                          .title = "the issuer",
                          .method = "GET",
                          .fields = fields,
                          .field_count = COUNT_OF(fields),
                          .context = &fetch.server};
    struct slice rest;
    if (!url_parse(url, &fetch.server, &(struct slice){0}, &rest))
        return error_set(error, "it is no URL");
    SCOPED(buffer_release) struct buffer target = BUFFER_UP_TO(DISCOVERY_URL_SIZE);
    buffer_printf(&target, "%s%.*s", slice_starts_with(rest, SLICE("/")) ? "" : "/",
                  SLICE_ARGS(rest));
    fetch.target = buffer_view(&target);

    const struct server_options *options = fetcher->options;
    const struct route route =
        routes_find(&(struct routes){options->redirects, .redirect_count = options->redirect_count},
                    &fetch.server);
    fetch.route = &(struct destination){fetch.server.scheme, route.host, route.port};
    fetch.admit = route.chosen_by_operator ? NULL : admit_address;
    /* A parent's loopback is not ours, and plain HTTP is safe only because it stays here. */
    if (options->parent.address.port && !identity_host_is_loopback(&fetch.server.host))
        fetch.parent = &options->parent.address;
    struct endpoint chosen;
    unsigned status = 0;
    if ((!fetch.parent || judge_for_parent(&options->parent, &fetch, &chosen, error)) &&
        fetch_run(&fetch, &status, body, error))
        return check_status(status, error);
    return fetch.parent && options->parent.secret_name &&
           error_prefix(error, "without the parent proxy's login, which this process is not given");
}

static bool fetch_keys(const struct fetcher *fetcher, struct slice issuer, struct buffer *keys,
                       bool *has_set, struct error *error)
{
    SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(DISCOVERY_URL_SIZE);
    SCOPED(buffer_release) struct buffer document = BUFFER_UP_TO(DISCOVERY_DOCUMENT_MAX);
    char keys_url[DISCOVERY_URL_SIZE];
    discovery_append_url(&url, issuer);
    if (!get(fetcher, buffer_view(&url), &document, error) ||
        !discovery_read(buffer_view(&document), issuer, keys_url, error))
        return error_prefix(error, "%.200s", buffer_string(&url));
    /* Reduced, they fit in the pipe, so this process need not wait until keyd reads them. */
    SCOPED(buffer_release) struct buffer set = BUFFER_UP_TO(JWKS_INPUT_MAX);
    bool is_read = get(fetcher, slice_of(keys_url), &set, error);
    *has_set = is_read && jwks_is_set(buffer_view(&set));
    return (is_read && jwks_reduce(buffer_view(&set), keys, error)) ||
           error_prefix(error, "%.200s", keys_url);
}

bool run_fetch(const struct node_settings *settings, struct error *error)
{
    /* keyd gives up before this, but only notices the time when a token comes. */
    (void)signal(SIGALRM, SIG_DFL);
    alarm(OIDC_FETCH_MAX_MS / 1000 + 1);
    SCOPED(buffer_release) struct buffer issuer = BUFFER_UP_TO(IDENTITY_TEXT_MAX);
    SCOPED(trust_free) struct trust *trust = child_load_trust(settings, error);
    if (!trust || !file_read(STDIN_FILENO, "stdin", &issuer, error) ||
        !confine_process(CONFINE_RESOLVER, error) || !lookup_restrict_files(error))
        return false;

    const struct fetcher fetcher = {&settings->server, trust};
    SCOPED(buffer_release) struct buffer answer = BUFFER_UP_TO(JWKS_REDUCED_MAX);
    bool has_set = false;
    if (!fetch_keys(&fetcher, buffer_view(&issuer), &answer, &has_set, error)) {
        /* While older keys still serve, no enrolment fails, and only this tells the operator. */
        text_notice("warning: cannot fetch an issuer's keys: %s", error->text);
        buffer_clear(&answer);
        buffer_printf(&answer, "%s%s", has_set ? OIDC_WITHDRAWN_MARK : "", error->text);
    }
    /* A sanitizer would open files if it ended in the usual way, and it no longer can. */
    _exit(file_write(STDOUT_FILENO, buffer_view(&answer)) ? EXIT_SUCCESS : EXIT_FAILURE);
}
