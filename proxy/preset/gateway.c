#include "proxy/preset/gateway.h"

#include <stdlib.h>

#include "proxy/base/text.h"
#include "proxy/policy/eval/address_guard.h"
#include "proxy/policy/model/pattern.h"
#include "tokenizer/base/ascii.h"

/* After a vendor's name, these can only mean the address of its API. */
static const char *const api_endings[] = {"_API_BASE", "_API_URL", "_API_BASE_URL", NULL};
/* These may also name a page, a mirror or the project's own server. */
static const char *const place_endings[] = {
    "_BASE_URL", "_BASEURL",      "_BASE_PATH",    "_BASE",           "_URL",
    "_URI",      "_HOST",         "_HOSTNAME",     "_API_HOST",       "_API_HOSTNAME",
    "_ENDPOINT", "_ENDPOINT_URL", "_API_ENDPOINT", "_SERVER_URL",     "_GATEWAY_URL",
    "_API",      "_PROXY_URL",    "_GRAPHQL_URL",  "_ENTERPRISE_URL", "_API_BASE_URLS",
    NULL};
/* GitLab's tools read these, though they lack its name. */
static const char *const gitlab_variables[] = {"CI_SERVER_URL", "CI_API_V4_URL", "GL_HOST", NULL};

enum claim {
    CLAIM_NONE,
    CLAIM_DOUBTFUL,
    CLAIM_CERTAIN,
};

bool variables_split(struct slice text, struct variables *variables, struct error *error)
{
    size_t count = 0;
    for (struct slice rest = text; rest.length; count++)
        slice_cut(&rest, '\0');
    struct field *items = allocate_zeroed(count, sizeof *items, error);
    for (size_t i = 0; items && i < count; i++) {
        items[i].value = slice_cut(&text, '\0');
        items[i].name = slice_cut(&items[i].value, '=');
    }
    *variables = (struct variables){items, items ? count : 0};
    return items != NULL;
}

void variables_release(struct variables *variables)
{
    free((void *)variables->items);
    *variables = (struct variables){0};
}

bool gateway_has_key(const struct preset *preset, struct variables variables,
                     const struct secret *key)
{
    const struct text_list *usual = &preset->secret.variables;
    for (size_t i = 0; i < variables.count; i++) {
        for (size_t k = 0; k < usual->count; k++) {
            if (slice_equal(variables.items[i].name, slice_of(usual->items[k])) &&
                secret_equal_bytes(key, variables.items[i].value))
                return true;
        }
    }
    return false;
}

/* Some programs write openai.base-url for OPENAI_BASE_URL. */
static bool is_among(struct slice ending, const char *const *endings)
{
    char text[sizeof "_ENTERPRISE_URL"];
    if (!slice_to_string(ending, text, sizeof text))
        return false;
    for (char *c = text; *c; c++)
        *c = (char)(ascii_is_alnum(*c) ? *c : '_');
    return slice_is_among_nocase(slice_of(text), endings);
}

/* Whether the presets say that the vendor's tools, or a coding agent, take a base URL from it. */
static bool is_declared(const struct preset_list *preset_list, const struct preset *preset,
                        struct slice name)
{
    const struct text_list *templates = &preset->secret.login.env_elsewhere;
    for (size_t i = 0; i < templates->count; i++) {
        struct slice text = slice_of(templates->items[i]);
        if (slice_equal(slice_cut(&text, '='), name) && slice_starts_with(text, SLICE("{origin}")))
            return true;
    }
    for (size_t i = 0; !preset->file && i < preset_list->count; i++) {
        const struct preset_run *run = &preset_list->items[i].run;
        for (size_t k = 0; k < run->key_count; k++) {
            if (text_equal(run->keys[k].preset, preset->name) &&
                slice_equal(slice_of(run->keys[k].base_url), name))
                return true;
        }
    }
    return false;
}

/* AZURE_OPENAI_ENDPOINT says nothing of OPENAI_API_KEY if there is an AZURE_OPENAI_API_KEY. */
static bool has_own_key(struct variables variables, struct slice stem)
{
    static const char *const endings[] = {"_API_KEY", "_KEY", "_TOKEN", NULL};
    for (size_t i = 0; i < variables.count; i++) {
        const struct field *other = &variables.items[i];
        if (other->value.length && slice_starts_with_nocase(other->name, stem) &&
            slice_is_among_nocase(slice_drop(other->name, stem.length), endings))
            return true;
    }
    return false;
}

/* `vendor` is a word such as OPENAI. Programs have many names for the address that follows it. */
static enum claim judge_name(const struct preset *preset, struct variables variables,
                             struct slice name, struct slice vendor)
{
    for (size_t start = 0; start < name.length; start++) {
        struct slice rest = slice_drop(name, start);
        if ((start && ascii_is_alnum(name.data[start - 1])) ||
            !slice_starts_with_nocase(rest, vendor))
            continue;
        struct slice ending = slice_drop(rest, vendor.length);
        if (slice_is_among_nocase(ending, api_endings) && !start &&
            slice_equal_nocase(vendor, slice_of(preset->name)))
            return CLAIM_CERTAIN;
        if ((is_among(ending, api_endings) || is_among(ending, place_endings)) &&
            !(start && has_own_key(variables, slice_take(name, start + vendor.length))))
            return CLAIM_DOUBTFUL;
    }
    return CLAIM_NONE;
}

static enum claim judge(const struct preset_list *preset_list, const struct preset *preset,
                        struct variables variables, struct slice name)
{
    if (is_declared(preset_list, preset, name))
        return CLAIM_CERTAIN;
    /* The operator's own preset says where the operator's key goes. */
    if (preset->file)
        return CLAIM_NONE;
    if (text_equal(preset->name, "gitlab") && slice_is_among_nocase(name, gitlab_variables))
        return CLAIM_DOUBTFUL;
    enum claim claim = CLAIM_NONE;
    for (size_t i = 0; !claim && i < preset->secret.variables.count; i++) {
        struct slice usual = slice_of(preset->secret.variables.items[i]);
        /* All of GOOGLE_GENERATIVE_AI names the service, and GOOGLE alone names many others. */
        size_t length = slice_find(usual, SLICE("_API_KEY"));
        length = length < usual.length ? length : slice_find_byte(usual, '_');
        claim = judge_name(preset, variables, name, slice_take(usual, length));
    }
    return claim;
}

bool gateway_looks_at(const struct preset_list *preset_list, const struct preset *preset,
                      struct variables variables, struct slice name)
{
    return judge(preset_list, preset, variables, name) != CLAIM_NONE;
}

/* Of a URL, or of a host with no scheme. */
static bool read_host(struct slice text, struct host *host)
{
    size_t mark = slice_find(text, SLICE("://"));
    text = mark < text.length ? slice_drop(text, mark + 3) : text;
    uint16_t port = 0;
    return authority_parse(slice_cut_at_any(&text, "/?#"), host, &port);
}

static bool lists_host(const struct text_list *patterns, const struct host *host, bool or_below)
{
    for (size_t i = 0; i < patterns->count; i++) {
        struct pattern pattern;
        if (!pattern_parse(slice_of(patterns->items[i]), PATTERN_SECRET, &pattern, ERROR_IGNORED))
            continue;
        struct slice name = slice_of(host->name);
        struct slice parent = slice_of(pattern.host.name);
        if (or_below && slice_starts_with(parent, SLICE("api.")))
            parent = slice_drop(parent, sizeof "api");
        bool is_below =
            slice_ends_with(name, parent) &&
            (name.length == parent.length || name.data[name.length - parent.length - 1] == '.');
        if (host_equal(&pattern.host, host) ||
            (is_below && (or_below || pattern.hosts == PATTERN_SUBDOMAINS)))
            return true;
    }
    return false;
}

static bool names_vendor(const struct preset *preset, struct slice value, bool or_below)
{
    struct host host;
    return !value.length ||
           (read_host(value, &host) && lists_host(&preset->secret.hosts, &host, or_below));
}

static struct slice without_slash(struct slice text)
{
    while (slice_ends_with(text, SLICE("/")))
        text.length--;
    return text;
}

static bool check_agrees(const struct preset *preset, const struct field *gateway,
                         const struct field *other, enum claim claim, struct error *error)
{
    struct host first;
    struct host second;
    if (claim == CLAIM_DOUBTFUL)
        return names_vendor(preset, other->value, true) ||
               slice_starts_with(other->value, SLICE("/")) ||
               (gateway && read_host(gateway->value, &first) && read_host(other->value, &second) &&
                host_equal(&first, &second)) ||
               error_set(error, "%.*s may name another server than the vendor's for this key",
                         SLICE_ARGS(other->name));
    if (!gateway || slice_equal(without_slash(gateway->value), without_slash(other->value)))
        return true;
    if (slice_equal(gateway->name, other->name))
        return error_set(error, "%.*s has two values", SLICE_ARGS(other->name));
    return !other->value.length || error_set(error, "%.*s and %.*s name different places",
                                             SLICE_ARGS(gateway->name), SLICE_ARGS(other->name));
}

bool gateway_find(const struct preset_list *preset_list, const struct preset *preset,
                  struct variables variables, const struct field **gateway, struct error *error)
{
    const struct field *end = variables.items + variables.count;
    *gateway = NULL;
    for (const struct field *item = variables.items; item < end && !*gateway; item++) {
        if (judge(preset_list, preset, variables, item->name) == CLAIM_CERTAIN &&
            !names_vendor(preset, item->value, false))
            *gateway = item;
    }
    /* A forge serves its API, git and files at several places, which one URL does not tell. */
    if (*gateway && preset->secret.companions.count)
        return error_set(error, "%.*s names another server than the vendor's for this key",
                         SLICE_ARGS((*gateway)->name));
    for (const struct field *item = variables.items; item < end; item++) {
        enum claim claim = judge(preset_list, preset, variables, item->name);
        if (claim && !check_agrees(preset, *gateway, item, claim, error))
            return false;
    }
    return true;
}

/*
 * One host may serve the gateways of many customers, so nothing outside the URL's path is opened.
 * Unless the path looks like a base URL, it may be a whole endpoint, and is opened itself too.
 */
static bool add_hosts(struct text_list *hosts, enum scheme scheme, struct slice authority,
                      struct slice path)
{
    SCOPED(buffer_release) struct buffer pattern = BUFFER_UP_TO(PRESET_FILE_MAX);
    buffer_printf(&pattern, "%s://%.*s%.*s", scheme_name(scheme), SLICE_ARGS(authority),
                  SLICE_ARGS(path));
    if (path.length &&
        pattern_check_typed(buffer_string(&pattern), PATTERN_SECRET, ERROR_IGNORED) &&
        !text_list_append(hosts, buffer_string(&pattern)))
        return false;
    buffer_append_text(&pattern, path.length ? "/**" : "");
    return text_list_append(hosts, buffer_string(&pattern)) && !pattern.failed;
}

bool gateway_bind(struct secret_record *secret, const struct field *gateway, struct error *error)
{
    struct destination destination;
    struct slice authority;
    struct slice path;
    struct slice rest = gateway->value;
    if (!url_parse(gateway->value, &destination, &authority, &path) ||
        slice_cut_at_any(&rest, "?*${}<>`\\ ").length < gateway->value.length)
        return error_set(error,
                         "%.*s: expected an http or https URL, with no user, query, * or reference",
                         SLICE_ARGS(gateway->name));
    /* A project's file may be someone else's, and with --private this would open cloud metadata. */
    struct ip ip;
    if (ip_parse(slice_of(destination.host.name), &ip) &&
        address_classify(&ip) == ADDRESS_LINK_LOCAL)
        return error_set(error, "%.*s names a link-local address", SLICE_ARGS(gateway->name));
    SCOPED(buffer_release) struct buffer variable = BUFFER_UP_TO(PRESET_FILE_MAX);
    buffer_printf(&variable, "%.*s=%.*s", SLICE_ARGS(gateway->name), SLICE_ARGS(gateway->value));
    text_list_clear(&secret->hosts);
    text_list_clear(&secret->companions);
    text_list_clear(&secret->login.env_elsewhere); /* The user's own variable says more. */
    /* Many a gateway is local or on a company's network, which its name does not tell. */
    secret->allow_private = true;
    return (add_hosts(&secret->hosts, destination.scheme, authority, without_slash(path)) &&
            text_list_append(&secret->login.env_elsewhere, buffer_string(&variable)) &&
            !variable.failed) ||
           error_set(error, "%.*s is too long", SLICE_ARGS(gateway->name));
}

bool gateway_is_reached(const struct secret_record *secret, const struct field *gateway)
{
    struct host host;
    return read_host(gateway->value, &host) && lists_host(&secret->hosts, &host, false);
}
