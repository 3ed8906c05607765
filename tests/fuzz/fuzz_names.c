/* Short texts that rules, options and requests are made of: addresses, patterns, paths, times. */
#include <string.h>

#include "proxy/audit/line.h"
#include "proxy/audit/record.h"
#include "proxy/base/proxy_url.h"
#include "proxy/base/text.h"
#include "proxy/http/byte_range.h"
#include "proxy/origin/dial.h"
#include "proxy/policy/eval/decide.h"
#include "proxy/policy/eval/override.h"
#include "proxy/policy/eval/realms.h"
#include "proxy/policy/eval/slot_watch.h"
#include "proxy/policy/model/cidr.h"
#include "proxy/policy/model/login.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/path.h"
#include "proxy/policy/model/pattern.h"
#include "proxy/policy/model/places.h"
#include "proxy/policy/model/rate.h"
#include "tests/fuzz/support/fuzz.h"
#include "tokenizer/base/duration.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/glob.h"
#include "tokenizer/crypto/wrap.h"

enum {
    NAIVE_LENGTH_MAX = 24
};

static struct error error;

/* What is read is written in a form that reads the same. */
static void addresses(struct slice input)
{
    char text[AUTHORITY_TEXT_SIZE];
    struct endpoint endpoint, again;
    if (ip_parse(input, &endpoint.ip)) {
        ip_format(&endpoint.ip, text);
        REQUIRE(ip_parse(slice_of(text), &again.ip) && ip_equal(&endpoint.ip, &again.ip));
    }
    if (endpoint_parse(input, &endpoint)) {
        endpoint_format(&endpoint, text);
        REQUIRE(endpoint_parse(slice_of(text), &again));
        REQUIRE(ip_equal(&endpoint.ip, &again.ip) && endpoint.port == again.port);
    }
    struct host host, host_again;
    if (authority_parse(input, &host, &endpoint.port)) {
        authority_format(&host, endpoint.port, text);
        REQUIRE(authority_parse(slice_of(text), &host_again, &again.port));
        REQUIRE(host_equal(&host, &host_again) && endpoint.port == again.port);
        REQUIRE(host.is_ip == ip_parse(slice_of(host.name), &again.ip));
    }
    struct cidr cidr;
    if (cidr_parse(input, &cidr, &error))
        REQUIRE(cidr.bits <= 128 && cidr_contains(&cidr, &cidr.first));
    struct redirect redirect;
    if (redirect_parse(input, &redirect, &error))
        REQUIRE(slice_contains(input, SLICE(":")));
}

static void urls(struct slice input)
{
    struct destination destination;
    struct slice authority, target;
    if (proxy_url_parse(input, &destination))
        REQUIRE(destination.port);
    if (!url_parse(input, &destination, &authority, &target))
        return;
    REQUIRE(fuzz_is_within(authority, input) && slice_ends_with(input, target));
    REQUIRE(!slice_contains(authority, SLICE("@")) && !slice_contains(target, SLICE("#")));
    REQUIRE(destination.port && (!target.length || strchr("/?", target.data[0])));
}

/* A registry's challenge gives a note of two URLs, and no text but our own holds a token. */
static void realms(struct slice input)
{
    const struct destination registry = {SCHEME_HTTPS, {"registry.example", false}, 443};
    const struct policy_request request = {.destination = &registry,
                                           .message = {.target = SLICE("/v2/")}};
    SCOPED(buffer_release) struct buffer note = BUFFER_UP_TO(REALM_NOTE_MAX);
    if (realms_read_challenge(&request, input, true, &note)) {
        struct slice realm = buffer_view(&note), authority, path;
        struct destination destination;
        REQUIRE(slice_equal(slice_cut(&realm, ' '), SLICE("https://registry.example")));
        REQUIRE(url_parse(realm, &destination, &authority, &path) && glob_check(path, &error));
    }
    SCOPED(secret_free) struct secret *value = secret_new(SLICE("value"));
    REQUIRE(!value || !wrap_open((struct wrap_key){value, SLICE("salt")}, input, &note));
}

/* A line with a pattern, then a URL. A deny closes all that an allow of the same words opens. */
static void patterns(struct slice input)
{
    struct slice text = slice_cut(&input, '\n');
    struct pattern secret, allow, deny;
    if (pattern_parse(text, PATTERN_SECRET, &secret, &error))
        REQUIRE(pattern_equal(&secret, &secret) && fuzz_is_within(secret.path, text));
    FUZZ_TEXT(typed);
    buffer_append(&typed, text);
    const char *string = buffer_string(&typed);
    if (pattern_check_typed(string, PATTERN_ALLOW, &error))
        REQUIRE(pattern_parse(slice_of(string), PATTERN_ALLOW, &allow, &error));
    struct destination destination;
    struct slice authority, target;
    if (!pattern_parse(text, PATTERN_ALLOW, &allow, &error) ||
        !pattern_parse(text, PATTERN_DENY, &deny, &error) ||
        !url_parse(input, &destination, &authority, &target))
        return;
    REQUIRE(!pattern_covers(&allow, &destination) || pattern_covers(&deny, &destination));
    SCOPED(path_release) struct path path = {.sent = slice_cut(&target, '?')};
    if (path_match(&path, allow.path, false) == MATCH_YES)
        REQUIRE(path_match_endpoint(&path, deny.path) != MATCH_NO);
    if (path_match_endpoint(&path, deny.path) == MATCH_YES)
        REQUIRE(path_match(&path, deny.path, true) == MATCH_YES);
}

static bool matches_naively(struct slice glob, struct slice path)
{
    if (!glob.length)
        return !path.length;
    if (glob.data[0] != '*')
        return path.length && path.data[0] == glob.data[0] &&
               matches_naively(slice_drop(glob, 1), slice_drop(path, 1));
    bool crosses = slice_starts_with(glob, SLICE("**"));
    return matches_naively(slice_drop(glob, 1 + crosses), path) ||
           (path.length && (crosses || path.data[0] != '/') &&
            matches_naively(glob, slice_drop(path, 1)));
}

/* A line with a glob, then a path. The matcher agrees with one that backtracks. */
static void globs(struct slice input)
{
    struct slice glob = slice_cut(&input, '\n');
    bool matches = glob_matches(glob, input, false);
    REQUIRE(!matches || glob_matches(glob, input, true));
    if (glob_check(glob, &error) && glob.length + input.length <= NAIVE_LENGTH_MAX)
        REQUIRE(matches == matches_naively(glob, input));
}

/* No reading of a path that is taken for plain can climb. */
static void paths(struct slice input)
{
    SCOPED(path_release) struct path path = {.sent = input};
    for (enum path_reading i = 0; !path_is_ambiguous(&path) && i < PATH_READINGS; i++) {
        struct slice reading = path_read(&path, i);
        REQUIRE(!slice_contains(reading, SLICE("/../")) && !slice_ends_with(reading, SLICE("/..")));
    }
    SCOPED(buffer_release) struct buffer kept = BUFFER_UP_TO(64);
    (void)audit_target_mask(&kept, input);
    REQUIRE(!kept.failed);
}

static void times(struct slice input)
{
    FUZZ_TEXT(string);
    buffer_append(&string, input);
    char text[MOMENT_TEXT_SIZE];
    int64_t ms, again;
    if (duration_parse(input, &ms, &error)) {
        duration_format(ms, text);
        REQUIRE(ms > 0 && duration_parse(slice_of(text), &again, &error) && again == ms);
    }
    if (moment_parse(buffer_string(&string), INT64_C(1800000000000), &ms, &error))
        moment_format(ms, text);
    struct rate rate;
    if (rate_parse(buffer_string(&string), &rate, &error))
        REQUIRE(rate.count && rate.count <= RATE_COUNT_MAX && rate.window_ms > 0);
    if (audit_time_parse(input, &ms)) {
        audit_stamp_time(ms, text);
        REQUIRE(slice_equal(slice_of(text), input));
    }
    if (audit_id_time(input, &ms))
        REQUIRE(ms >= 0 && input.length == AUDIT_ID_LENGTH);
}

static void words(struct slice input)
{
    FUZZ_TEXT(string);
    buffer_append(&string, input);
    SCOPED(text_list_clear) struct text_list methods = {0};
    if (methods_parse(&methods, buffer_string(&string), &error))
        REQUIRE(methods_check(&methods, &error));
    struct request_methods request = {.own = SLICE("POST")};
    methods_add_overrides(&request, input);
    if (methods_open(&methods, request))
        REQUIRE(methods_close(&methods, request));

    FUZZ_TEXT(out);
    const struct login_words values = {"placeholder", "host", "origin"};
    if (login_check_template(buffer_string(&string), &error))
        REQUIRE(login_expand(&out, slice_of(buffer_string(&string)), &values, &error));

    buffer_clear(&out);
    text_append_printable(&out, input);
    for (struct slice rest = buffer_view(&out); rest.length;) {
        uint32_t code;
        size_t size = utf8_decode(rest, &code);
        REQUIRE(size && utf8_is_printable(code));
        rest = slice_drop(rest, size);
    }
}

/* Lines of a Range and a Content-Range. What fits was asked for, and has its margins. */
static void ranges(struct slice input)
{
    const uint32_t margin = 16;
    char text[RANGE_TEXT_SIZE];
    struct slice line = slice_cut(&input, '\n');
    struct byte_range asked, again;
    if (!byte_range_parse(line, &asked))
        return;
    struct byte_range wide = byte_range_widen(asked, margin);
    REQUIRE(byte_range_parse(byte_range_format(wide, text), &again) &&
            byte_range_equal(wide, again));

    struct content_range got, read;
    struct byte_span answer;
    if (!content_range_parse(input, &got) || got.span.start >= got.span.end ||
        byte_range_fit(asked, margin, got, &answer) != RANGE_FITS)
        return;
    REQUIRE(asked.is_suffix ? answer.end - answer.start <= asked.suffix_length
                            : answer.start == asked.span.start && answer.end <= asked.span.end);
    REQUIRE(!got.span.start || got.span.start + margin <= answer.start);
    REQUIRE(answer.end <= got.span.end);
    REQUIRE(answer.end + margin <= got.span.end || got.span.end == got.total ||
            got.total == BYTES_UNBOUNDED);
    REQUIRE(content_range_parse(content_range_format(answer, got.total, text), &read) &&
            read.span.start == answer.start && read.span.end == answer.end &&
            read.total == got.total);
}

/* A line with a Content-Type, then a body. Cutting it into pieces hides no method. */
static void forms(struct slice input)
{
    const struct field type = {SLICE("Content-Type"), slice_cut(&input, '\n')};
    const struct swap_message message = {.fields = &type, .field_count = 1};
    struct form_reader whole, pieces;
    if (!form_reader_start(&whole, SLICE("POST"), &message))
        return;
    pieces = whole;
    form_reader_feed(&whole, input);
    form_reader_finish(&whole);
    for (size_t size = 1 + input.length % 97; input.length; input = slice_drop(input, size))
        form_reader_feed(&pieces, slice_take(input, size));
    form_reader_finish(&pieces);
    REQUIRE(!(whole.found & ~pieces.found));
}

static void note_value(void *context, const struct place *place)
{
    *(bool *)context |= place->at.length > 0;
}

/* A line with a slot, then a body. In pieces, the watch finds all that a held body would show. */
static void long_bodies(struct slice input)
{
    struct slot slot;
    struct error ignored;
    if (!slot_parse(slice_cut(&input, '\n'), &slot, &ignored) ||
        (slot.kind != SLOT_FORM && slot.kind != SLOT_JSON))
        return;
    /* The watch reads every % in a form as the start of an escape. */
    if (slot.kind == SLOT_FORM && slice_contains(slot.name, SLICE("%")))
        return;
    bool has_value = false;
    bool is_valid =
        places_visit(&slot, &(struct swap_message){.body = input}, note_value, &has_value);
    SCOPED(slot_watch_free)
    struct slot_watch *watch = slot_watch_new(&(struct watched_slots){{&slot}, 1});
    REQUIRE(watch);
    bool passes = true;
    for (size_t size = 1 + input.length % 97; input.length; input = slice_drop(input, size))
        passes &= slot_watch_feed(watch, slice_take(input, size));
    REQUIRE(!(is_valid && has_value && passes));
}

const struct fuzz_parser fuzz_parsers[] = {
    {'a', addresses}, {'u', urls},   {'p', patterns},    {'g', globs},
    {'/', paths},     {'t', times},  {'w', words},       {'r', ranges},
    {'f', forms},     {'c', realms}, {'b', long_bodies}, {0},
};
