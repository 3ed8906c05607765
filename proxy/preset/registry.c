#include "proxy/preset/registry.h"

#include <stdio.h>
#include <string.h>

#include "proxy/base/address.h"
#include "proxy/base/json.h"
#include "proxy/preset/probe.h"
#include "tokenizer/base/ascii.h"

enum {
    ANSWER_MAX = 1024 * 1024,
    PROGRAMS_MAX = 3,
    QUERIES_MAX = 2,
    ARGUMENTS_MAX = 4,
};

struct registry_origins {
    struct text_list *origins;
    bool failed; /* a URL could not be read */
};

struct registry_query {
    const char *arguments[ARGUMENTS_MAX];
    void (*read)(struct registry_origins *found, struct slice answer);
};

struct registry_tool {
    const char *name;
    const char *programs[PROGRAMS_MAX]; /* the first that is installed is asked */
    struct registry_query queries[QUERIES_MAX];
};

/* `rest` is what follows the scheme's slashes. */
static bool add_origin(struct text_list *origins, enum scheme scheme, struct slice rest)
{
    struct slice authority = slice_cut_at_any(&rest, "/?#");
    while (slice_contains(authority, SLICE("@")))
        (void)slice_cut(&authority, '@');
    /* With a bare slash in a password, the start of the credentials would pass for the host. */
    if (slice_contains(rest, SLICE("@")) && !slice_contains(authority, SLICE(".")))
        return false;
    struct host host;
    uint16_t port = 0;
    if (!authority_parse(authority, &host, &port))
        return false;
    char name[AUTHORITY_TEXT_SIZE];
    char origin[sizeof "https://" + AUTHORITY_TEXT_SIZE];
    authority_format(&host, port == scheme_default_port(scheme) ? 0 : port, name);
    (void)snprintf(origin, sizeof origin, "%s://%s", scheme_name(scheme), name);
    return text_list_add(origins, origin);
}

/* Words such as `direct`, and URLs of other schemes, need no rule. */
static void take_url(struct registry_origins *found, struct slice url)
{
    enum scheme scheme = SCHEME_HTTPS;
    if (scheme_parse(slice_cut(&url, ':'), &scheme) && slice_starts_with(url, SLICE("//")))
        found->failed |= !add_origin(found->origins, scheme, slice_drop(url, 2));
}

static void take_urls(struct registry_origins *found, struct slice text, const char *separators)
{
    while (text.length)
        take_url(found, slice_cut_at_any(&text, separators));
}

static void read_words(struct registry_origins *found, struct slice answer)
{
    take_urls(found, answer, " \t\r\n");
}

static void read_npm_config(struct registry_origins *found, struct slice answer)
{
    SCOPED(json_free) cJSON *json = cJSON_ParseWithLength(answer.data, answer.length);
    for (const cJSON *item = json ? json->child : NULL; item; item = item->next) {
        struct slice key = slice_of(item->string);
        if (slice_equal(key, SLICE("registry")) ||
            (slice_starts_with(key, SLICE("@")) && slice_ends_with(key, SLICE(":registry"))))
            take_url(found, slice_of(item->valuestring));
    }
}

/* Only the help names the index that is in force, whether or not one was configured. */
static void read_pip_help(struct registry_origins *found, struct slice answer)
{
    const struct slice lead = SLICE("Package Index (default");
    struct slice rest = slice_drop(answer, slice_find(answer, lead) + lead.length);
    rest = slice_drop(rest, slice_find(rest, SLICE("http")));
    struct slice url = slice_cut_at_any(&rest, " \r\n");
    if (slice_ends_with(url, SLICE(").")))
        url.length -= 2;
    take_url(found, url);
}

/* Lines are SECTION.KEY='VALUE', with \n between the URLs of a list. */
static void read_pip_config(struct registry_origins *found, struct slice answer)
{
    bool lacks_index = !found->origins->count;
    while (answer.length) {
        struct slice value = slice_cut(&answer, '\n');
        struct slice key = slice_cut(&value, '=');
        if (!slice_ends_with(key, SLICE(".extra-index-url")) &&
            !(lacks_index && slice_ends_with(key, SLICE(".index-url"))))
            continue;
        while (value.length) {
            size_t length = slice_find(value, SLICE("\\n"));
            take_urls(found, slice_take(value, length), " '\"\r");
            value = slice_drop(value, length + 2);
        }
    }
}

/* go takes a word with a dot and no scheme for HTTPS. */
static void take_go_place(struct registry_origins *found, struct slice word)
{
    if (slice_contains(word, SLICE(":/")))
        take_url(found, word);
    else if (slice_contains(word, SLICE(".")) && word.data[0] != '/')
        found->failed |= !add_origin(found->origins, SCHEME_HTTPS, word);
}

/* go tries nothing after `direct` or `off`. */
static void read_go_proxies(struct registry_origins *found, struct slice answer)
{
    while (answer.length) {
        struct slice word = slice_cut_at_any(&answer, ",| \r\n");
        if (slice_equal(word, SLICE("direct")) || slice_equal(word, SLICE("off")))
            return;
        take_go_place(found, word);
    }
}

/* NAME[+KEY] [URL]. It is of no use without a registry. */
static void read_go_checksums(struct registry_origins *found, struct slice answer)
{
    struct slice url = slice_cut_at_any(&answer, "\r\n");
    struct slice name = slice_cut(&url, ' ');
    if (found->origins->count && !slice_contains(name, SLICE("://")))
        take_go_place(found, url.length ? url : slice_cut(&name, '+'));
}

static void read_conda_info(struct registry_origins *found, struct slice answer)
{
    SCOPED(json_free) cJSON *json = cJSON_ParseWithLength(answer.data, answer.length);
    const cJSON *channels = cJSON_GetObjectItemCaseSensitive(json, "channels");
    for (const cJSON *item = channels ? channels->child : NULL; item; item = item->next)
        take_url(found, slice_of(item->valuestring));
}

static const struct registry_tool tools[] = {
    {"npm",
     {"npm"},
     {{{"config", "get", "registry"}, read_words},
      {{"config", "list", "--json"}, read_npm_config}}},
    {"pip",
     {"pip", "pip3"},
     {{{"install", "--help"}, read_pip_help}, {{"config", "list"}, read_pip_config}}},
    {"go",
     {"go"},
     {{{"env", "GOPROXY"}, read_go_proxies}, {{"env", "GOSUMDB"}, read_go_checksums}}},
    {"apt",
     {"apt-get"},
     {{{"indextargets", "--no-release-info", "--format", "$(URI)"}, read_words}}},
    {"conda", {"conda", "mamba", "micromamba"}, {{{"info", "--json"}, read_conda_info}}},
};

const struct registry_tool *registry_tool(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(tools); i++) {
        if (strcmp(tools[i].name, name) == 0)
            return &tools[i];
    }
    return NULL;
}

/* One version of a tool declines what another answers, so any one answer is enough. */
static enum probe_result query_tool(const struct registry_tool *tool, const char *program,
                                    struct registry_origins *found, struct error *error)
{
    enum probe_result overall = PROBE_DECLINED;
    for (size_t i = 0; i < QUERIES_MAX && tool->queries[i].read; i++) {
        const struct registry_query *query = &tool->queries[i];
        const char *words[ARGUMENTS_MAX + 2] = {program};
        for (size_t k = 0; k < ARGUMENTS_MAX; k++)
            words[k + 1] = query->arguments[k];
        SCOPED(buffer_release) struct buffer answer = BUFFER_UP_TO(ANSWER_MAX);
        /* A tool obeys files in its folder and above, and an agent can write a project's. */
        enum probe_result result = probe_run(words, "/", &answer, error);
        if (result == PROBE_MISSING || result == PROBE_FAILED)
            return result;
        if (result == PROBE_ANSWERED) {
            query->read(found, buffer_view(&answer));
            overall = result;
        }
    }
    return overall;
}

bool registry_find(const struct registry_tool *tool, struct text_list *origins, struct error *error)
{
    for (size_t i = 0; i < PROGRAMS_MAX && tool->programs[i]; i++) {
        const char *program = tool->programs[i];
        struct registry_origins found = {.origins = origins};
        switch (query_tool(tool, program, &found, error)) {
        case PROBE_MISSING:
            continue;
        case PROBE_FAILED:
            return false;
        case PROBE_DECLINED:
            return error_set(error, "'%s %s' failed; run it to see why", program,
                             tool->queries[0].arguments[0]);
        case PROBE_ANSWERED:
            if (found.failed)
                return error_set(error,
                                 "%s names a URL that cannot be read; it is not shown, since it "
                                 "may hold a credential",
                                 program);
            return origins->count ||
                   error_set(error, "%s names no HTTP or HTTPS registry", program);
        }
    }
    return error_set(error,
                     "%s is not installed here, so it cannot be asked; allow its registry "
                     "by name, with --method GET",
                     tool->programs[0]);
}
