#include "proxy/policy/model/pattern_typed.h"

#include "proxy/policy/model/path.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/glob.h"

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

bool pattern_check_stand_ins(const struct pattern *pattern, struct error *error)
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
    if (!pattern_check_stand_ins(pattern, error) || !pattern_check_literal(pattern, error) ||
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
