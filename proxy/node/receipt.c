#include "proxy/node/receipt.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

#include "proxy/audit/record.h"
#include "proxy/audit/tokens.h"
#include "proxy/base/counter_map.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/pattern.h"
#include "tokenizer/scan/finding.h"

enum {
    ROWS_SHOWN = 3,
    PLACES_SHOWN = 2, /* for each secret or kind of credential */
    /* More than there are kinds of credential, so that made-up ones cannot hide a real one. */
    NAMES_SHOWN = 40,
    REPOSITORY_LENGTH_MAX = 120,
    ROW_MAX = 4096,
    LABEL_WIDTH = 20,
};

#define UNNAMED_SECRET "a secret"
#define PUSH_ENDPOINT SLICE("/git-receive-pack")
/* Before a large push, git tries its login with a body of this alone. */
#define PUSH_PROBE SLICE("0000")

/*
 * In the order of printing. Each section is counted apart and has its own room on the receipt, so
 * that no number of harmless requests can push a leak off it.
 */
enum section {
    /* A row of these is a secret's name or a credential's kind, and its notes are its places. */
    SECTION_LEAKS_REFUSED,
    SECTION_LEAKS_MASKED,
    SECTION_RESPONSES_MASKED,
    SECTION_SHORT_SECRETS_SENT,
    SECTION_CREDENTIALS_SENT,
    SECTION_CREDENTIALS_REFUSED,

    SECTION_REFUSED, /* a row's note, if it has one, is its advice */
    SECTION_FAILED,
    SECTION_ALLOWED,
    SECTION_REFS,   /* by action, whether git or a forge's API was asked */
    SECTION_PUSHES, /* by repository */
    SECTION_COUNT,
};

static const char *const LABELS[SECTION_COUNT] = {
    [SECTION_LEAKS_REFUSED] = "leak refused",
    [SECTION_LEAKS_MASKED] = "leak masked",
    [SECTION_RESPONSES_MASKED] = "response masked",
    [SECTION_SHORT_SECRETS_SENT] = "short secret sent",
    [SECTION_CREDENTIALS_SENT] = "credential sent",
    [SECTION_CREDENTIALS_REFUSED] = "credential refused",
    [SECTION_REFUSED] = "refused",
    [SECTION_FAILED] = "failed",
    [SECTION_ALLOWED] = "allowed",
    [SECTION_REFS] = "ref updates sent",
    [SECTION_PUSHES] = "pushes",
};

struct receipt {
    struct receipt_options options;
    pthread_mutex_t lock;
    struct counter_map sections[SECTION_COUNT];
    struct token_sum tokens;
    size_t quiet_count;
    struct pattern quiet_patterns[];
};

struct receipt *receipt_new(const struct receipt_options *options, struct error *error)
{
    size_t count = options->quiet_patterns ? options->quiet_patterns->count : 0;
    struct receipt *receipt =
        allocate_zeroed(1, sizeof *receipt + count * sizeof(struct pattern), error);
    if (!receipt)
        return NULL;
    receipt->options = *options;
    receipt->quiet_count = count;
    pthread_mutex_init(&receipt->lock, NULL);
    for (size_t i = 0; receipt && i < count; i++) {
        if (!pattern_parse(slice_of(options->quiet_patterns->items[i]), PATTERN_DENY,
                           &receipt->quiet_patterns[i], error))
            receipt_free(&receipt);
    }
    return receipt;
}

void receipt_free(struct receipt **receipt)
{
    if (!*receipt)
        return;
    for (size_t i = 0; i < SECTION_COUNT; i++)
        counter_map_release(&(*receipt)->sections[i]);
    pthread_mutex_destroy(&(*receipt)->lock);
    free(*receipt);
    *receipt = NULL;
}

/* Counting. Requests arrive here as they go to the log, with secrets masked in hosts and paths. */

static bool is_lookup(const struct audit_request *request)
{
    return text_equal(request->protocol, "DNS");
}

/*
 * A destination as the pattern that would allow it, and then `path`. The command chose this text,
 * so it is quoted where it could pass for our own words, and cannot steer the terminal.
 */
static void append_place(struct buffer *out, const struct destination *to, struct slice path)
{
    if (!to || !to->host.name[0]) {
        buffer_append_text(out, "no host");
        return;
    }
    uint16_t port = to->port == scheme_default_port(to->scheme) ? 0 : to->port;
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&to->host, port, authority);
    SCOPED(buffer_release) struct buffer place = BUFFER_UP_TO(ROW_MAX);
    buffer_append_text(&place, port && to->scheme == SCHEME_HTTP ? "http://" : "");
    text_append_printable(&place, slice_of(authority));
    text_append_printable(&place, path);
    text_append_shell_word(out, buffer_view(&place));
}

/* NULL if the row has no room. The request then still counts, among those that are not named. */
static struct counter_map_row *count_row(struct receipt *receipt, enum section section,
                                         const char *text)
{
    struct counter_map_row *row = NULL;
    if (!counter_map_count(&receipt->sections[section], text, &row, ERROR_IGNORED))
        receipt->sections[section].left_out++;
    return row;
}

/* One place more is kept than is shown, to tell that there were others. Without memory, a row is
 * printed with no note. */
static void count_name(struct receipt *receipt, enum section section, const char *name,
                       const char *place)
{
    struct counter_map_row *row = count_row(receipt, section, name);
    if (row && row->notes.count <= PLACES_SHOWN)
        (void)!text_list_add(&row->notes, place);
}

static bool is_of_kind(const struct audit_finding *finding, enum finding_kind kind)
{
    return text_equal(finding->kind, finding_kind_name(kind));
}

/* SECTION_COUNT for a finding that gets no line, such as a placeholder in a body. */
static enum section section_of(const struct audit_request *request,
                               const struct audit_finding *finding)
{
    if (is_of_kind(finding, FINDING_CREDENTIAL))
        return audit_request_kept_back(request, FINDING_CREDENTIAL) ? SECTION_CREDENTIALS_REFUSED
                                                                    : SECTION_CREDENTIALS_SENT;
    if (is_of_kind(finding, FINDING_SHORT_SECRET) && request->has_left)
        return SECTION_SHORT_SECRETS_SENT;
    if (!is_of_kind(finding, FINDING_SECRET))
        return SECTION_COUNT;
    if (audit_finding_is_in_response(finding))
        return SECTION_RESPONSES_MASKED;
    return audit_request_kept_back(request, FINDING_SECRET) ? SECTION_LEAKS_REFUSED
                                                            : SECTION_LEAKS_MASKED;
}

/* A request counts once for a secret, in however many places and encodings it held that. */
static bool repeats_earlier(const struct audit_request *request,
                            const struct audit_finding *finding)
{
    for (const struct audit_finding *earlier = request->findings; earlier < finding; earlier++) {
        if (text_equal(earlier->secret, finding->secret) &&
            section_of(request, earlier) == section_of(request, finding))
            return true;
    }
    return false;
}

/* Returns whether any was worth a line. */
static bool count_findings(struct receipt *receipt, const struct audit_request *request,
                           const char *place)
{
    bool counted = false;
    for (size_t i = 0; i < request->finding_count; i++) {
        const struct audit_finding *finding = &request->findings[i];
        enum section section = section_of(request, finding);
        if (section == SECTION_COUNT || repeats_earlier(request, finding))
            continue;
        count_name(receipt, section, finding->secret ? finding->secret : UNNAMED_SECRET, place);
        counted = true;
    }
    return counted;
}

static bool is_quiet(const struct receipt *receipt, const struct audit_request *request)
{
    const struct destination *to = request->destination;
    for (size_t i = 0; to && i < receipt->quiet_count; i++) {
        const struct pattern *pattern = &receipt->quiet_patterns[i];
        const struct destination host_alone = {pattern->scheme, to->host, pattern->port};
        if (is_lookup(request) ? pattern_covers(pattern, &host_alone)
                               : pattern_matches(pattern, to, request->path))
            return true;
    }
    return false;
}

static void advise(const struct receipt_options *options, const struct audit_request *request,
                   const char *place, struct counter_map_row *row)
{
    struct destination to = *request->destination;
    if (is_lookup(request))
        to = (struct destination){SCHEME_HTTPS, to.host, scheme_default_port(SCHEME_HTTPS)};
    const char *preset = options->preset_for ? options->preset_for(options->context, &to) : NULL;
    SCOPED(buffer_release) struct buffer advice = BUFFER_UP_TO(ROW_MAX);
    if (preset)
        buffer_printf(&advice, "--preset %s, or ", preset);
    const char *exact = place[0] == '\'' || pattern_check_typed(place, PATTERN_ALLOW, ERROR_IGNORED)
                            ? ""
                            : PATTERN_EXACT;
    /* A run under --agent takes no --allow. */
    if (agent_name_is_ephemeral(slice_of(options->agent)))
        buffer_printf(&advice, "--allow %s%s", exact, place);
    else
        buffer_printf(&advice, "coatcheck allow %s%s --agent %s", exact, place, options->agent);
    (void)!text_list_add(&row->notes, buffer_string(&advice));
}

/* Only the detail tells which action was refused. A name with spaces could pass for advice. */
static void append_refused_action(struct buffer *out, const struct audit_request *request)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(ROW_MAX);
    for (size_t i = 0; i < request->action_count; i++, buffer_clear(&text)) {
        const char *action = request->actions[i];
        buffer_printf(&text, "The action %s is ", action);
        if (!text.failed && text_is_visible(slice_of(action)) &&
            slice_starts_with(slice_of(request->detail), buffer_view(&text)))
            buffer_printf(out, " %s", action);
    }
}

static void count_with_reason(struct receipt *receipt, enum section section,
                              const struct audit_request *request, const char *place)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(ROW_MAX);
    buffer_printf(&text, "%s %s", place, reason_name(request->reason));
    append_refused_action(&text, request);
    struct counter_map_row *row = count_row(receipt, section, buffer_string(&text));
    const struct destination *to = request->destination;
    struct host parsed;
    /* A lookup can ask for `*`, and a masked name has stars too. Neither may become a pattern. */
    if (row && !row->notes.count && request->reason == REASON_HOST_NOT_ALLOWED && to &&
        (to->host.is_ip || host_parse(slice_of(to->host.name), &parsed)))
        advise(&receipt->options, request, place, row);
}

static void count_push(struct receipt *receipt, const struct audit_request *request)
{
    struct slice path = slice_take(request->path, slice_find_byte(request->path, '?'));
    if (!slice_equal(request->method, SLICE("POST")) || !slice_ends_with(path, PUSH_ENDPOINT) ||
        request->status / 100 != 2 || request->bytes_up <= PUSH_PROBE.length)
        return;
    SCOPED(buffer_release) struct buffer repository = BUFFER_UP_TO(REPOSITORY_LENGTH_MAX);
    bool whole =
        audit_target_mask(&repository, slice_take(path, path.length - PUSH_ENDPOINT.length));
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(ROW_MAX);
    append_place(&text, request->destination, buffer_view(&repository));
    buffer_append_text(&text, whole ? "" : "[...]");
    count_row(receipt, SECTION_PUSHES, buffer_string(&text));
}

/* A status of success does not say that the server took them: git and GraphQL refuse in the body.
 */
static void count_refs(struct receipt *receipt, const struct audit_request *request)
{
    for (size_t i = 0; request->status / 100 == 2 && i < request->action_count; i++) {
        struct slice action = slice_of(request->actions[i]);
        if (!slice_starts_with(action, SLICE("push:")) &&
            !slice_starts_with(action, SLICE("delete:")))
            continue;
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(ROW_MAX);
        text_append_printable(&text, slice_take(action, AUDIT_ACTION_LENGTH_MAX));
        count_row(receipt, SECTION_REFS, buffer_string(&text));
    }
}

static void count_request(struct receipt *receipt, const struct audit_request *request,
                          const char *place)
{
    bool has_findings = count_findings(receipt, request, place);
    if (request->reason == REASON_SECRET_LEAK) {
        if (!has_findings)
            count_name(receipt, SECTION_LEAKS_REFUSED, UNNAMED_SECRET, place);
    } else if (request->verdict == VERDICT_REFUSED) {
        if (has_findings || !is_quiet(receipt, request))
            count_with_reason(receipt, SECTION_REFUSED, request, place);
    } else if (request->verdict == VERDICT_FAILED) {
        count_with_reason(receipt, SECTION_FAILED, request, place);
    } else {
        count_row(receipt, SECTION_ALLOWED, place);
        count_push(receipt, request);
        count_refs(receipt, request);
    }
    if (request->call)
        token_sum_add_call(&receipt->tokens, request->call);
}

void receipt_note(struct receipt *receipt, const struct audit_request *request)
{
    SCOPED(buffer_release) struct buffer place = BUFFER_UP_TO(ROW_MAX);
    append_place(&place, request->destination, SLICE(""));
    pthread_mutex_lock(&receipt->lock);
    count_request(receipt, request, buffer_string(&place));
    pthread_mutex_unlock(&receipt->lock);
}

/* Printing. */

static void start_line(struct buffer *out, const char *label)
{
    buffer_printf(out, "\n  %-*s", LABEL_WIDTH, label);
}

/* Refusals get a line each, for the sake of their advice. Any other section is one line. */
static void start_item(struct buffer *out, enum section section, size_t index)
{
    if (!index || section == SECTION_REFUSED)
        start_line(out, index ? "" : LABELS[section]);
    else
        buffer_append_text(out, ", ");
}

static void append_section(struct buffer *out, enum section section,
                           const struct counter_map *counter_map)
{
    bool has_names = section < SECTION_REFUSED;
    const char *direction = section == SECTION_RESPONSES_MASKED ? " from " : " to ";
    size_t shown = MIN(counter_map->count, has_names ? NAMES_SHOWN : ROWS_SHOWN);
    for (size_t i = 0; i < shown; i++) {
        const struct counter_map_row *row = counter_map->rows[i];
        start_item(out, section, i);
        buffer_append_text(out, row->text);
        size_t places = has_names && i < ROWS_SHOWN ? row->notes.count : 0;
        for (size_t k = 0; k < MIN(places, PLACES_SHOWN); k++)
            buffer_printf(out, "%s%s", k ? " and " : direction, row->notes.items[k]);
        if (places > PLACES_SHOWN)
            buffer_append_text(out, " and others");
        buffer_printf(out, " (%" PRIu64 ")", row->count);
        if (section == SECTION_REFUSED && row->notes.count)
            buffer_printf(out, "; to allow it: %s", row->notes.items[0]);
    }
    uint64_t others = counter_map->left_out;
    for (size_t i = shown; i < counter_map->count; i++)
        others += counter_map->rows[i]->count;
    if (others) {
        start_item(out, section, shown);
        buffer_printf(out, "others (%" PRIu64 ")", others);
    }
}

void receipt_write(struct receipt *receipt, struct buffer *out)
{
    bool quiet = receipt->options.quiet;
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(RECEIPT_MAX - ROW_MAX);
    for (enum section section = 0; section < (quiet ? SECTION_FAILED : SECTION_COUNT); section++) {
        counter_map_rank(&receipt->sections[section]);
        append_section(&lines, section, &receipt->sections[section]);
    }
    if (!quiet && receipt->tokens.calls) {
        start_line(&lines, "tokens");
        token_sum_describe(&receipt->tokens, &lines);
        buffer_printf(&lines, " (%" PRIu64 ")", receipt->tokens.calls);
    }
    bool is_empty = !buffer_length(&lines) && !lines.failed;
    if (is_empty && quiet)
        return;
    if (is_empty) {
        buffer_append_text(&lines, ": no requests");
    } else if (!quiet) {
        start_line(&lines, "see more");
        buffer_append_text(&lines, "coatcheck log --last-run");
    }
    const char *text = buffer_string(&lines);
    buffer_printf(out, "coatcheck: receipt for %s%s\n", receipt->options.agent,
                  lines.failed ? ": out of memory; see 'coatcheck log --last-run'" : text);
}
