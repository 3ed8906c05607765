#include "proxy/policy/pattern.h"

#include <string.h>

#include "tokenizer/glob.h"

enum {
    QUOTED_MAX = 200
};

static bool parse_scheme(struct slice *text, struct pattern *pattern, struct error *error)
{
    size_t at = slice_find(*text, SLICE("://"));
    pattern->has_scheme = at < slice_find_byte(*text, '/');
    if (!pattern->has_scheme)
        return true;
    if (!scheme_parse(slice_take(*text, at), &pattern->scheme))
        return error_set(error, "the scheme must be https or http");
    *text = slice_drop(*text, at + strlen("://"));
    return true;
}

static bool parse_host(struct slice name, struct pattern *pattern, struct error *error)
{
    if (slice_equal(name, SLICE("*"))) {
        pattern->hosts = PATTERN_ANY_HOST;
        return pattern->use != PATTERN_SECRET ||
               error_set(error, "a secret cannot be sent to every host");
    }
    if (slice_starts_with(name, SLICE("*."))) {
        pattern->hosts = PATTERN_SUBDOMAINS;
        name = slice_drop(name, strlen("*."));
    }
    if (slice_contains(name, SLICE("*")))
        return error_set(error, "a wildcard stands for whole labels in front, as in *.example.com");
    if (!host_parse(name, &pattern->host))
        return error_set(error, "the host must be an ASCII name or an IP address");
    if (pattern->hosts == PATTERN_SUBDOMAINS && pattern->host.is_ip)
        return error_set(error, "an IP address has no subdomains");
    return true;
}

static bool parse_path(struct slice path, struct pattern *pattern, struct error *error)
{
    if (path.length <= 1 || slice_equal(path, SLICE("/**")))
        return true;
    /* As a path, the 8 of 10.0.0.0/8 would quietly make a `deny` deny nothing. */
    uint64_t bits = 0;
    if (pattern->host.is_ip && !pattern->has_scheme && !pattern->port &&
        slice_to_number(slice_drop(path, 1), 128, &bits))
        return error_set(error, "a pattern names one address, not a range");
    pattern->path = path;
    return glob_check(path, error);
}

static bool parse(struct slice text, struct pattern *pattern, struct error *error)
{
    if (!parse_scheme(&text, pattern, error))
        return false;
    struct slice authority = slice_take(text, slice_find_byte(text, '/'));
    struct slice name;
    if (!authority_split(authority, &name, &pattern->port))
        return error_set(error, "a port is 1 to 65535, and an IPv6 address goes in brackets");
    return parse_host(name, pattern, error) &&
           parse_path(slice_drop(text, authority.length), pattern, error);
}

bool pattern_parse(struct slice text, enum pattern_use use, struct pattern *pattern,
                   struct error *error)
{
    *pattern = (struct pattern){.use = use, .scheme = SCHEME_HTTPS};
    if (parse(text, pattern, error))
        return true;
    /* What stands before an @ may be a password. */
    if (slice_contains(text, SLICE("@")) && !pattern->path.length)
        return error_set(error, "bad pattern: give the host without a user or a password");
    return error_prefix(
        error, "bad pattern '%.*s'",
        SLICE_ARGS(slice_take(slice_take(text, slice_find_byte(text, '?')), QUOTED_MAX)));
}

static bool covers_host(const struct pattern *pattern, const struct host *host)
{
    if (pattern->hosts != PATTERN_SUBDOMAINS)
        return pattern->hosts == PATTERN_ANY_HOST || host_equal(&pattern->host, host);
    struct slice name = slice_of(host->name);
    struct slice parent = slice_of(pattern->host.name);
    return !host->is_ip && name.length > parent.length && slice_ends_with(name, parent) &&
           name.data[name.length - parent.length - 1] == '.';
}

static bool names_scheme(const struct pattern *pattern)
{
    return pattern->has_scheme || pattern->use == PATTERN_SECRET ||
           (pattern->use == PATTERN_ALLOW && pattern->port);
}

/* The port that the pattern means under `scheme`, or 0 for all. */
static uint16_t port_under(const struct pattern *pattern, enum scheme scheme)
{
    if (pattern->port || pattern->use == PATTERN_DENY)
        return pattern->port;
    return scheme_default_port(scheme);
}

bool pattern_covers(const struct pattern *pattern, const struct destination *destination)
{
    uint16_t port = port_under(pattern, destination->scheme);
    return (!names_scheme(pattern) || pattern->scheme == destination->scheme) &&
           (!port || port == destination->port) && covers_host(pattern, &destination->host);
}

bool pattern_matches(const struct pattern *pattern, const struct destination *destination,
                     struct slice target)
{
    struct slice path = slice_take(target, slice_find_byte(target, '?'));
    return pattern_covers(pattern, destination) &&
           (!pattern->path.length ||
            glob_matches(pattern->path, path, pattern->use == PATTERN_DENY));
}

bool pattern_equal(const struct pattern *a, const struct pattern *b)
{
    return a->use == b->use && names_scheme(a) == names_scheme(b) && a->scheme == b->scheme &&
           port_under(a, a->scheme) == port_under(b, b->scheme) && a->hosts == b->hosts &&
           host_equal(&a->host, &b->host) && slice_equal(a->path, b->path);
}
