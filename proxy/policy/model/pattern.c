#include "proxy/policy/model/pattern.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/path.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/glob.h"
#include <string.h>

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

/* Puts as much of the text before the error as cannot be a credential. Returns false. */
static bool pattern_blame(struct slice text, const struct pattern *pattern, struct error *error)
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

bool pattern_parse(struct slice text, enum pattern_use use, struct pattern *pattern,
                   struct error *error)
{
    *pattern = (struct pattern){.use = use, .scheme = SCHEME_HTTPS};
    return parse(text, pattern, error) || pattern_blame(text, pattern, error);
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

/* What real paths hold, apart from letters and digits. */
#define USUAL_MARKS "/*-._~%@:=+!"

/* `form` has a 0 for each digit. */
static bool has_form(struct slice text, const char *form)
{
    size_t i = 0;
    for (; i < text.length && form[i]; i++) {
        if (form[i] == '0' ? !ascii_is_digit(text.data[i]) : text.data[i] != form[i])
            return false;
    }
    return i == text.length && !form[i];
}

/* As v1, v1beta, v59.0, 1.1 and 2010-04-01. A bare number is an id, and v1.zip is a file. */
static bool is_version(struct slice word)
{
    if (!slice_starts_with_nocase(word, SLICE("v")))
        return has_form(word, "0.0") || has_form(word, "0000-00") || has_form(word, "0000-00-00");
    for (word = slice_drop(word, 1); word.length && ascii_is_digit(word.data[0]);) {
        slice_cut(&word, '.');
        if (!word.length)
            return true;
    }
    return false;
}

/* Whether the path ends as the base URLs of SDKs and of gateways for models do. */
static bool is_base(struct slice path)
{
    /* clang-format off */
    static const char *const words[] = {
        "api", "apis", "backend-api", "beta", "coding", "compat", "inference", "litellm", "llm",
        "proxy", "rest", "restapi", "serving-endpoints", "simple", "wp-json",
        "anthropic", "aws-bedrock", "azure", "azure-openai", "bedrock", "cerebras", "claude",
        "cohere", "deepseek", "gemini", "google-ai-studio", "google-vertex-ai", "grok", "groq",
        "huggingface", "mistral", "ollama", "openai", "openrouter", "perplexity-ai", "replicate",
        "vertex-ai", "vertex_ai", "workers-ai", NULL,
    };
    /* clang-format on */
    struct slice last = {0};
    for (struct slice rest = path; rest.length;)
        last = slice_cut(&rest, '/');
    struct slice parent = slice_take(path, path.length - last.length);
    return slice_ends_with(path, SLICE("/")) || is_version(last) ||
           slice_is_among_nocase(last, words) || slice_ends_with(last, SLICE(".git")) ||
           (has_form(last, "0") && slice_ends_with(parent, SLICE("/api/"))) ||
           slice_ends_with(parent, SLICE("/openai/deployments/"));
}

static bool check_not_base(struct slice path, struct error *error)
{
    if (slice_equal(path, SLICE("/*")))
        return error_set(error, "a single * stops at the next slash: write /** for every path");
    if (!path.length || slice_ends_with(path, SLICE("*")) || !is_base(path))
        return true;
    path.length -= slice_ends_with(path, SLICE("/"));
    return error_set(
        error, "this would cover that one path alone: write %.*s/** for all that lies below it",
        SLICE_ARGS(path));
}

/* OData and FHIR start some real names with the sign that otherwise marks a variable. */
static bool is_dollar_name(struct slice rest)
{
    static const char *const names[] = {"$batch",    "$count",    "$everything",
                                        "$export",   "$metadata", "$ref",
                                        "$validate", "$value",    NULL};
    return slice_is_among_nocase(slice_cut(&rest, '/'), names);
}

static bool check_marks(struct slice path, struct error *error)
{
    size_t depth = 0;
    for (size_t i = 0; i < path.length; i++) {
        struct slice rest = slice_drop(path, i);
        char c = rest.data[0];
        if (slice_starts_with_nocase(rest, SLICE("%7b")))
            return error_set(error, "%%7B starts an escaped variable: write * in its place");
        /* Brackets are real in /wiki/Go_(game) and /Users('me'), but not in /(a) or /a(.:format).
         */
        bool opens_pair = c == '(' && i && path.data[i - 1] != '/' &&
                          slice_contains(rest, SLICE(")")) && !ascii_is_one_of(rest.data[1], "./");
        bool is_usual = ascii_is_alnum(c) || ascii_is_one_of(c, USUAL_MARKS) || opens_pair ||
                        (depth && ascii_is_one_of(c, "')")) || (c == '$' && is_dollar_name(rest));
        if (!is_usual)
            return error_set(error,
                             "the path would match only with this '%c' in it: the wildcards are * "
                             "and **, and each alternative needs a pattern of its own",
                             c);
        depth += c == '(';
        depth -= c == ')';
    }
    return !path.length || !ascii_is_one_of(path.data[path.length - 1], ".:!") ||
           error_set(error, "the path ends in punctuation: leave out the '%c'",
                     path.data[path.length - 1]);
}

bool pattern_check_literal(const struct pattern *pattern, struct error *error)
{
    char space[GLOB_LENGTH_MAX];
    struct slice filled = path_fill_variables(pattern->path, space);
    if (pattern->is_exact)
        return true;
    /* As globs, /file.* and the files that start with a dot at any depth are plainly meant. */
    bool is_repeat =
        slice_contains(filled, SLICE("/.*")) && !slice_contains(filled, SLICE("**/.*"));
    if (is_repeat || slice_contains(filled, SLICE(".+")))
        return error_set(error, "a path is no regular expression: write ** for %s",
                         is_repeat ? ".*" : ".+");
    return check_marks(filled, error);
}

static bool is_in_capitals(struct slice word)
{
    for (size_t i = 0; i < word.length; i++) {
        if (!ascii_is_one_of(word.data[i], "ABCDEFGHIJKLMNOPQRSTUVWXYZ_-"))
            return false;
    }
    return word.length > 1 && ascii_is_letter(word.data[0]);
}

/* Examples write a variable in capitals, and leave out segments with three dots. */
static bool is_stand_in(struct slice word)
{
    static const char *const names[] = {"OWNER", "REPO", "ORG", "USERNAME", NULL};
    return slice_equal(word, SLICE("...")) || slice_ends_with(word, SLICE("_ID")) ||
           slice_starts_with(word, SLICE("YOUR_")) ||
           (is_in_capitals(word) && slice_is_among_nocase(word, names));
}

bool pattern_check_variable_names(const struct pattern *pattern, struct error *error)
{
    char space[GLOB_LENGTH_MAX];
    struct slice rest = path_fill_variables(pattern->path, space);
    while (rest.length && !pattern->is_exact) {
        struct slice word = slice_cut_at_any(&rest, "/:");
        if (is_stand_in(word))
            return error_set(error, "%.*s would match only itself: write its value, * or **",
                             SLICE_ARGS(word));
    }
    return true;
}

/*
 * No list has every variable, and one that is missed here leaves open what should be closed. A
 * closing path matches in any case, so a real name loses nothing in lower case.
 */
static bool check_no_capitals(struct slice path, struct error *error)
{
    static const char *const real[] = {"admin",    "api",    "head",    "license",
                                       "meta-inf", "readme", "web-inf", NULL};
    while (path.length) {
        struct slice word = slice_cut_at_any(&path, "/:");
        if (is_in_capitals(word) && !slice_is_among_nocase(word, real))
            return error_set(error,
                             "%.*s looks like a variable: write * for all values, or a real name "
                             "in lower case, which covers every case",
                             SLICE_ARGS(word));
    }
    return true;
}

static bool check_path(const struct pattern *pattern, bool is_endpoint, struct error *error)
{
    /* Within braces too, where they would otherwise pass for a variable that covers everything. */
    if (slice_contains(pattern->path, SLICE(",")) || slice_contains(pattern->path, SLICE("|")))
        return error_set(error,
                         "a comma or a | does not separate patterns: give each one by itself");
    char space[GLOB_LENGTH_MAX];
    struct slice filled = path_fill_variables(pattern->path, space);
    if (!pattern_check_variable_names(pattern, error) || !pattern_check_literal(pattern, error) ||
        (pattern->use == PATTERN_DENY && !check_no_capitals(filled, error)))
        return false;
    if (pattern->use == PATTERN_DENY && !is_endpoint)
        return true;
    /* To read a variable as `*` could open every account, where a person forgot to fill in one. */
    if (!slice_equal(filled, pattern->path))
        return error_set(error, "fill in each variable, or write %.*s for all values",
                         SLICE_ARGS(filled));
    /* Many a token endpoint ends in a slash. */
    return (is_endpoint && slice_ends_with(pattern->path, SLICE("/"))) ||
           check_not_base(pattern->path, error);
}

static bool check_origin(const struct pattern *pattern, struct error *error)
{
    if (pattern->use != PATTERN_DENY && !pattern->has_scheme &&
        pattern->port == scheme_default_port(SCHEME_HTTP))
        return error_set(error, "this means HTTPS on port 80: for plain HTTP, start with http://");

    bool is_word = pattern->hosts == PATTERN_ONE_HOST && !pattern->host.is_ip &&
                   !slice_contains(slice_of(pattern->host.name), SLICE(".")) &&
                   !host_is_localhost(&pattern->host);
    return pattern->use != PATTERN_DENY || !is_word || pattern->has_scheme || pattern->port ||
           error_set(error, "a pattern starts with a host's whole name, as in example.com/admin");
}

static bool check(const char *text, enum pattern_use use, bool is_endpoint, struct error *error)
{
    struct pattern pattern;
    if (!pattern_parse(slice_of(text), use, &pattern, error))
        return false;
    bool is_exact = pattern.is_exact;
    pattern.is_exact = false;
    struct error doubt;
    bool is_sound = check_origin(&pattern, &doubt) && check_path(&pattern, is_endpoint, &doubt);
    /* Whoever writes it where it is not needed expects it to spare the paths below. */
    if (is_exact && is_sound && use == PATTERN_DENY && !is_endpoint)
        error_set(error, "here a path always covers what lies below it: leave out " PATTERN_EXACT);
    else if (is_exact || is_sound)
        return true;
    else
        error_set(error, "%s; or, if you mean it as it is written, put " PATTERN_EXACT " in front",
                  doubt.text);
    return pattern_blame(slice_of(text), &pattern, error);
}

bool pattern_check_typed(const char *text, enum pattern_use use, struct error *error)
{
    return check(text, use, false, error);
}

bool pattern_check_endpoint(const char *text, struct error *error)
{
    return check(text, PATTERN_DENY, true, error);
}
