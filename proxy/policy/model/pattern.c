#include "proxy/policy/model/pattern.h"

#include <string.h>

#include "proxy/policy/model/methods.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/glob.h"

enum {
    QUOTED_MAX = 160,
    KEY_LENGTH_MIN = 16,
    ELLIPSIS_LENGTH = 3,
};

static bool parse_scheme(struct slice *text, struct pattern *pattern, struct error *error)
{
    size_t at = slice_find(*text, SLICE("://"));
    pattern->has_scheme = at < slice_find_byte(*text, '/');
    if (!pattern->has_scheme)
        return true;
    if (!scheme_parse(slice_take(*text, at), &pattern->scheme))
        return error_set(error,
                         "the scheme must be https or http, also for WebSockets, gRPC and git; "
                         "any other protocol needs 'allow HOST:PORT --tunnel'");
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
    if (!name.length)
        return error_set(error, "a pattern starts with a host, or in a rule with * for every host");
    if (slice_contains(name, SLICE("*")) || slice_starts_with(name, SLICE(".")))
        return error_set(error, "a wildcard stands for whole labels in front, as in *.example.com, "
                                "and example.com covers that host alone, with all of its paths");
    if (!host_parse(name, &pattern->host))
        return error_set(error, "the host must be an ASCII name or an IP address, with no quotes, "
                                "variables or punctuation; write an international name as xn--");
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

/* None of these is ever valid, so this only chooses the better message. */
static bool check_is_one(struct slice text, struct error *error)
{
    struct slice rest = text;
    if (methods_is_known(slice_cut(&rest, ' ')) && rest.length)
        return error_set(error, "a pattern holds no method: give that with --method");
    rest = text;
    struct slice authority = slice_cut(&rest, '/');
    rest = authority;
    bool has_urls =
        slice_contains(text, SLICE(",https://")) || slice_contains(text, SLICE(",http://"));
    return (slice_cut_at_any(&rest, ",;| \t\r\n").length == authority.length && !has_urls) ||
           error_set(error, "a comma, a space or the like does not separate patterns: give each "
                            "one by itself");
}

/* In `exact:8443/x`, the word is a host. */
static bool take_exact(struct slice *text)
{
    struct slice rest = slice_drop(*text, strlen(PATTERN_EXACT));
    uint64_t port = 0;
    if (!slice_starts_with(*text, SLICE(PATTERN_EXACT)) ||
        slice_to_number(slice_take(rest, slice_find_byte(rest, '/')), UINT16_MAX, &port))
        return false;
    *text = rest;
    return true;
}

static bool parse(struct slice text, struct pattern *pattern, struct error *error)
{
    pattern->is_exact = take_exact(&text);
    if (!check_is_one(text, error) || !parse_scheme(&text, pattern, error) ||
        !check_is_one(text, error))
        return false;
    struct slice authority = slice_take(text, slice_find_byte(text, '/'));
    struct slice name;
    if (!authority_split(authority, &name, &pattern->port))
        return error_set(error, "a port is 1 to 65535, and an IPv6 address goes in brackets; "
                                "without a port, a deny covers all and an allow the usual ones");
    return parse_host(name, pattern, error) &&
           parse_path(slice_drop(text, authority.length), pattern, error);
}

bool pattern_parse(struct slice text, enum pattern_use use, struct pattern *pattern,
                   struct error *error)
{
    *pattern = (struct pattern){.use = use, .scheme = SCHEME_HTTPS};
    return parse(text, pattern, error) || pattern_blame(text, pattern, error);
}

/* Some APIs take their key in the path, so no long word with a digit in it is repeated. */
static void hide_keys(char *text)
{
    while (*text) {
        size_t length = 0;
        bool has_digit = false;
        for (; ascii_is_alnum(text[length]) || ascii_is_one_of(text[length], "-_"); length++)
            has_digit |= ascii_is_digit(text[length]);
        if (has_digit && length >= KEY_LENGTH_MIN) {
            memmove(text + ELLIPSIS_LENGTH, text + length, strlen(text + length) + 1);
            memset(text, '.', ELLIPSIS_LENGTH);
            length = ELLIPSIS_LENGTH;
        }
        text += length ? length : 1;
    }
}

bool pattern_blame(struct slice text, const struct pattern *pattern, struct error *error)
{
    /* What stands before an @ may be a password. */
    if (slice_contains(text, SLICE("@")) && !pattern->path.length)
        return error_set(error, "bad pattern: give the host without a user or a password, as in "
                                "example.com/team/site.git/**; SSH needs 'allow HOST:22 --tunnel'");
    /* A query or a fragment may hold a key. */
    struct slice shown = slice_take(slice_cut_at_any(&text, "?#"), QUOTED_MAX);
    error_prefix(error, "bad pattern '%.*s'", SLICE_ARGS(shown));
    hide_keys(error->text);
    return false;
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

static bool has_more_below(const void *context, size_t length)
{
    const struct slice *path = context;
    return length + 1 < path->length && path->data[length] == '/';
}

bool pattern_is_above(const struct pattern *pattern, struct slice path)
{
    return pattern->path.length && !slice_ends_with(pattern->path, SLICE("**")) &&
           glob_matches_start(pattern->path, path, has_more_below, &path);
}

bool pattern_equal(const struct pattern *a, const struct pattern *b)
{
    return a->use == b->use && names_scheme(a) == names_scheme(b) && a->scheme == b->scheme &&
           port_under(a, a->scheme) == port_under(b, b->scheme) && a->hosts == b->hosts &&
           host_equal(&a->host, &b->host) && slice_equal(a->path, b->path);
}
