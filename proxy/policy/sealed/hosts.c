/* Where a sealed secret may go. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "proxy/policy/sealed/opened.h"
#include "tokenizer/base/json_locate.h"

enum {
    PATTERN_LENGTH_MAX = 4096,
    /* Go's patterns take linear time. Past this much backtracking, ours do not match. */
    PATTERN_STEPS_MAX = 100 * 1000,
    PATTERN_HEAP_KIB_MAX = 1024,
};

void sealed_upgrade(struct destination *destination)
{
    if (destination->scheme == SCHEME_HTTP && destination->port == scheme_default_port(SCHEME_HTTP))
        destination->port = scheme_default_port(SCHEME_HTTPS);
    destination->scheme = SCHEME_HTTPS;
}

void hosts_format(const struct destination *destination, char text[static AUTHORITY_TEXT_SIZE])
{
    bool usual = destination->port == scheme_default_port(SCHEME_HTTPS);
    authority_format(&destination->host, usual ? 0 : destination->port, text);
}

static bool list_admits(struct reading *reading, struct slice list)
{
    bool admits = false;
    for (struct slice item; json_next_element(&list, &item);) {
        struct slice text = reading_unquote(reading, item, "each of allowed_hosts");
        struct destination named = {.scheme = SCHEME_HTTP};
        if (!authority_parse(text, &named.host, &named.port)) {
            /* Such an entry matches nothing. What was sealed with one still serves the others. */
            if (!reading->request)
                reading_fail(reading, REASON_SEALED_INVALID,
                             "allowed_hosts takes HOST or HOST:PORT, with no scheme or wildcard");
            continue;
        }
        named.port = named.port ? named.port : scheme_default_port(named.scheme);
        sealed_upgrade(&named);
        admits |= reading->request && destination_equal(&named, reading->request->destination);
    }
    return admits;
}

static bool matches(const pcre2_code *code, const struct destination *destination)
{
    char host[AUTHORITY_TEXT_SIZE];
    hosts_format(destination, host);
    /* PCRE2 counts anew at each place where a match could start. */
    uint32_t options = 0;
    (void)pcre2_pattern_info(code, PCRE2_INFO_ALLOPTIONS, &options);
    uint32_t starts = options & PCRE2_ANCHORED ? 1 : (uint32_t)slice_of(host).length + 1;
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    bool found =
        data && limits && pcre2_set_match_limit(limits, PATTERN_STEPS_MAX / starts) == 0 &&
        pcre2_set_heap_limit(limits, PATTERN_HEAP_KIB_MAX) == 0 &&
        pcre2_match(code, (PCRE2_SPTR)host, PCRE2_ZERO_TERMINATED, 0, 0, data, limits) >= 0;
    pcre2_match_context_free(limits);
    pcre2_match_data_free(data);
    return found;
}

static bool pattern_admits(struct reading *reading, struct slice pattern)
{
    int fault = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code =
        pattern.length > PATTERN_LENGTH_MAX
            ? NULL
            : pcre2_compile((PCRE2_SPTR)pattern.data, pattern.length, 0, &fault, &offset, NULL);
    if (!code)
        reading_fail(reading, REASON_SEALED_INVALID,
                     "allowed_host_pattern is not a regular expression of up to 4 KiB");
    if (!slice_starts_with(pattern, SLICE("^")) || !slice_ends_with(pattern, SLICE("$")))
        reading->warning =
            "allowed_host_pattern matches anywhere in a name; put it between ^ and $";
    bool admits = code && reading->request && matches(code, reading->request->destination);
    pcre2_code_free(code);
    return admits;
}

void hosts_check(struct reading *reading)
{
    struct slice list = reading_container(reading, reading->json, "allowed_hosts", '[');
    struct slice pattern = reading_text(reading, reading->json, "allowed_host_pattern");
    if (!list.length && !pattern.length) {
        reading->sealed->lacks_hosts = true;
        reading->warning = "it has no allowed_hosts, so it goes to any host that a rule allows";
    }
    bool listed = !list.length || list_admits(reading, list);
    bool matched = !pattern.length || pattern_admits(reading, pattern);
    if (reading->request && !(listed && matched))
        reading_fail(reading, REASON_SEALED_MISDIRECTED, "it is not meant for this host");
}
