#include "tokenizer/scan/scan.h"

#include <stdio.h>
#include <string.h>

#include "tokenizer/base/buffer.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/scan/internal.h"
#include "tokenizer/secret_private.h"

const char *finding_kind_name(enum finding_kind kind)
{
    static const char *const names[] = {
        [FINDING_SECRET] = "secret",
        [FINDING_SHORT_SECRET] = "short_secret",
        [FINDING_PLACEHOLDER] = "placeholder",
        [FINDING_WRITE_BACK] = "write_back",
        [FINDING_CREDENTIAL] = "credential_pattern",
        [FINDING_UNREADABLE_CONTAINER] = "unreadable_container",
        [FINDING_UNREADABLE_CODING] = "unreadable_coding",
    };
    return names[kind];
}

enum {
    ENCODING_NAME_MAX = 32
};

struct scan_reporter {
    const struct scan_rules *rules;
    bool are_short; /* the hits are those of `short_values` */
    bool suspects_secret, found_secret;
    /* The latest finding, which a secret's next block would only repeat. */
    const struct matcher_entry *entry;
    const struct form *form;
    const char *escapes;
};

static void report(struct scan_reporter *reporter, const struct hit *hit, const char *escapes)
{
    const struct finding_sink *sink = &reporter->rules->sink;
    if (!sink->report || (reporter->entry == hit->entry && reporter->form == hit->form &&
                          slice_equal(slice_of(reporter->escapes), slice_of(escapes))))
        return;
    reporter->entry = hit->entry;
    reporter->form = hit->form;
    reporter->escapes = escapes;

    char both[ENCODING_NAME_MAX];
    const struct form *form = hit->form ? hit->form : &FORMS[FORM_PLAIN];
    struct finding finding = {FINDING_SECRET, hit->entry->name, form->name};
    if (!hit->form)
        finding.kind = FINDING_PLACEHOLDER;
    else if (hit->entry->source == VALUE_SUBSTITUTE)
        finding.kind = FINDING_WRITE_BACK;
    else if (reporter->are_short)
        finding.kind = FINDING_SHORT_SECRET;
    /* Base64 is how a key's numbers are usually written, so it is not named as an encoding. */
    if (hit->is_number && form_is_base64(form)) {
        form = &FORMS[form->inner.width ? FORM_BASE64 : FORM_PLAIN];
        finding.encoding = form->name;
        escapes = slice_equal(slice_of(escapes), SLICE("wrapped")) ? NULL : escapes;
    }
    if (escapes && (form == &FORMS[FORM_PLAIN] || strcmp(form->name, escapes) == 0)) {
        finding.encoding = escapes;
    } else if (escapes) {
        (void)snprintf(both, sizeof both, "%s+%s", form->name, escapes);
        finding.encoding = both;
    }
    sink->report(sink->context, &finding);
}

static const char *name_escapes(struct slice source)
{
    static const struct {
        char mark;
        const char *name;
    } KINDS[] = {{'\0', "utf-16"}, {'%', "percent"}, {'\\', "json"}, {'&', "html"}};
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        if (slice_find_byte(source, KINDS[i].mark) < source.length)
            return KINDS[i].name;
    }
    return "wrapped";
}

static void look(void *context, const struct view *view, const struct hit *hit)
{
    (void)view;
    struct scan_reporter *reporter = context;
    if (hit->form && !reporter->are_short)
        reporter->suspects_secret = true;
    else
        report(reporter, hit, NULL);
}

static void confirm(void *context, const struct view *view, const struct hit *hit)
{
    struct scan_reporter *reporter = context;
    if (!hit->form)
        return;
    reporter->found_secret = true;
    struct form_place place = walk_source_place(view, hit->place);
    struct slice source = {view->source.data + place.start, place.end - place.start};
    if (view->depth == 0)
        report(reporter, hit, hit->form == &FORMS[FORM_PLAIN] ? hit->escapes : NULL);
    else if (source.length > hit->place.end - hit->place.start)
        report(reporter, hit, name_escapes(source));
}

static void look_in_runs(void *context, struct slice runs)
{
    struct scan_reporter *reporter = context;
    if (!walk(reporter->rules, view_excerpted(runs), look, reporter))
        reporter->suspects_secret = true;
}

/* In a pass of their own, so that short runs of text are searched for nothing else. */
static void report_short_values(const struct scan_rules *rules, struct slice text)
{
    const struct matcher *matcher =
        rules->present_short_values ? *rules->present_short_values : rules->short_values;
    if (!matcher)
        return;
    const struct scan_rules short_rules = {
        .shared = matcher, .guards_issued = true, .sink = rules->sink};
    struct scan_reporter reporter = {.rules = &short_rules, .are_short = true};
    runs_each(walk_filter(&short_rules), text, look_in_runs, &reporter);
}

static bool is_ascii(struct slice text)
{
    uint64_t bits = 0;
    for (; text.length >= sizeof bits && !(bits & 0x8080808080808080);
         text = (struct slice){text.data + sizeof bits, text.length - sizeof bits}) {
        uint64_t word;
        memcpy(&word, text.data, sizeof word);
        bits |= word;
    }
    return !(bits & 0x8080808080808080);
}

static void look_for_number(void *context, const struct hit *hit)
{
    struct scan_reporter *reporter = context;
    reporter->suspects_secret |= hit->is_number;
}

bool scan_suspects(const struct scan_rules *rules, struct slice text)
{
    report_short_values(rules, text);
    struct scan_reporter reporter = {.rules = rules};
    struct runs_filter filter = walk_filter(rules);
    runs_each(filter, text, look_in_runs, &reporter);
    /* A key in DER is raw bytes, some of which are beyond ASCII. */
    if (filter.has_numbers && !is_ascii(text))
        walk_matchers(rules, &(struct hit_search){.text = text,
                                                  .visit = look_for_number,
                                                  .context = &reporter,
                                                  .skips_placeholders = true});
    return reporter.suspects_secret;
}

enum scan_result scan_text(const struct scan_rules *rules, struct slice text)
{
    if (!scan_suspects(rules, text))
        return SCAN_CLEAN;
    struct scan_reporter reporter = {.rules = rules};
    if (!walk(rules, view_mapped(text), confirm, &reporter))
        return SCAN_FAILED;
    return reporter.found_secret ? SCAN_SECRET : SCAN_CLEAN;
}

enum scan_result scan_secret(const struct scan_rules *rules, const struct secret *secret)
{
    return scan_text(rules, secret_expose(secret));
}

enum scan_result scan_mask(const struct scan_rules *rules, char *text, size_t length)
{
    enum scan_result result = scan_text(rules, (struct slice){text, length});
    if (result != SCAN_SECRET)
        return result;
    SCOPED(buffer_release) struct buffer original = BUFFER_UP_TO(length);
    buffer_append(&original, (struct slice){text, length});
    if (original.failed || !mask_paint(rules, buffer_view(&original), text))
        return SCAN_FAILED;
    return SCAN_SECRET;
}

static void report_in_host(void *context, const struct hit *hit)
{
    struct scan_reporter *reporter = context;
    reporter->found_secret |= hit->form != NULL;
    report(reporter, hit, NULL);
}

enum scan_result scan_host(const struct scan_rules *rules, struct slice host)
{
    SCOPED(buffer_release) struct buffer joined = BUFFER_UP_TO(host.length);
    for (struct slice rest = host; rest.length;)
        buffer_append(&joined, slice_cut(&rest, '.'));
    if (joined.failed)
        return SCAN_FAILED;

    report_short_values(rules, host);
    struct scan_reporter reporter = {.rules = rules};
    const struct slice spellings[] = {host, buffer_view(&joined)};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        struct hit_search search = {
            .text = spellings[i], .nocase = true, .visit = report_in_host, .context = &reporter};
        walk_matchers(rules, &search);
    }
    struct detect_window window = {host, .is_lowered = true};
    return reporter.found_secret || detect_refuses(rules, window) ? SCAN_SECRET : SCAN_CLEAN;
}
