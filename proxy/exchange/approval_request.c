#include "proxy/exchange/approval_request.h"

#include "proxy/audit/line.h"
#include "proxy/audit/record.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/policy/eval/form_reader.h"
#include "proxy/policy/eval/override.h"
#include "proxy/policy/model/exemption.h"
#include "proxy/state/approval.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/scan/guard.h"

enum {
    LINE_MAX_LENGTH = 8 * HTTP_HEAD_MAX,
    ESCAPE_LENGTH = 4,
    DECODING_STEPS_MAX = 64,
};

static bool mask(const struct scan_rules *rules, struct buffer *text)
{
    size_t length = buffer_length(text);
    if (text->failed || !length)
        return !text->failed;
    if (scan_mask(rules, buffer_bytes(text), length) == SCAN_FAILED)
        return false;
    detect_mask(rules, buffer_bytes(text), length);
    return true;
}

/* Adds to an array if `key` is NULL. */
static bool add_line(cJSON *parent, const char *key, const struct scan_rules *masks,
                     struct buffer *line)
{
    SCOPED(buffer_release) struct buffer printable = BUFFER_UP_TO(LINE_MAX_LENGTH);
    if (!mask(masks, line))
        return false;
    text_append_printable(&printable, buffer_view(line));
    const char *text = buffer_string(&printable);
    if (printable.failed)
        return false;
    return key ? cJSON_AddStringToObject(parent, key, text) != NULL
               : cJSON_AddItemToArray(parent, cJSON_CreateString(text));
}

static bool add_moment(cJSON *petition, const char *key, int64_t wall_ms)
{
    char text[AUDIT_TIME_SIZE];
    audit_stamp_time(wall_ms, text);
    return cJSON_AddStringToObject(petition, key, text);
}

/* What holds the request, and so what a pass would cover. */
static bool add_rule(cJSON *petition, const struct approval_request_facts *facts)
{
    /* The agent chose this host, so it is masked like the rest of the request. */
    char name[EXEMPTION_DESTINATION_SIZE];
    exemption_name_destination(facts->request->destination, name);
    SCOPED(buffer_release) struct buffer destination = BUFFER_UP_TO(sizeof name);
    buffer_append_text(&destination, name);
    if (!add_line(petition, "host", &facts->masks, &destination))
        return false;
    const struct rule_record *rule = facts->decision->ask.rule;
    return cJSON_AddStringToObject(petition, "rule",
                                   rule ? rule->record.name : RULE_ASK_UNLISTED) &&
           cJSON_AddStringToObject(petition, "pattern",
                                   rule ? rule->pattern : audit_json_text(petition, "host").data);
}

static bool add_parties(cJSON *petition, const struct approval_request_facts *facts)
{
    const struct record *agent = &agent_record_of(facts->agent)->record;
    const struct decision *decision = facts->decision;
    char client[AUTHORITY_TEXT_SIZE];
    endpoint_format(facts->client, client);
    return cJSON_AddStringToObject(petition, "agent", agent->name) &&
           cJSON_AddStringToObject(petition, "agent_uid", agent->uid) &&
           cJSON_AddStringToObject(petition, "client", client) && add_rule(petition, facts) &&
           cJSON_AddItemToObject(
               petition, "secrets",
               cJSON_CreateStringArray(decision->secret_names, (int)decision->secret_count));
}

static bool add_request_line(cJSON *petition, const struct approval_request_facts *facts)
{
    const struct destination *to = facts->request->destination;
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&to->host, to->port == scheme_default_port(to->scheme) ? 0 : to->port,
                     authority);
    SCOPED(buffer_release) struct buffer method = BUFFER_UP_TO(HTTP_HEAD_MAX);
    SCOPED(buffer_release) struct buffer target = BUFFER_UP_TO(LINE_MAX_LENGTH);
    SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(LINE_MAX_LENGTH);
    buffer_append(&method, facts->request->method);
    if (!audit_target_mask(&target, facts->request->message.target) || target.failed)
        return false;
    buffer_printf(&url, "%s://%s", scheme_name(to->scheme), authority);
    buffer_append(&url, buffer_view(&target));
    return add_line(petition, "method", &facts->masks, &method) &&
           add_line(petition, "url", &facts->masks, &url);
}

/* Credentials that coatcheck does not hold travel in such fields. */
static bool names_credential(struct slice name)
{
    static const char *const words[] = {"authorization", "cookie", "key",
                                        "password",      "secret", "token"};
    for (; name.length; name = slice_drop(name, 1)) {
        for (size_t i = 0; i < COUNT_OF(words); i++) {
            if (slice_starts_with_nocase(name, slice_of(words[i])))
                return true;
        }
    }
    return false;
}

static bool add_fields(cJSON *petition, const char *key, const struct scan_rules *masks,
                       const struct field *fields, size_t count)
{
    cJSON *lines = cJSON_AddArrayToObject(petition, key);
    for (size_t i = 0; lines && i < count; i++) {
        SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(LINE_MAX_LENGTH);
        buffer_printf(&line, "%.*s: ", SLICE_ARGS(fields[i].name));
        buffer_append(&line, names_credential(fields[i].name) ? SLICE("***") : fields[i].value);
        if (!add_line(lines, NULL, masks, &line))
            return false;
    }
    return lines != NULL;
}

/* The guard that masks outbound always decodes. False if the body is not all there is to see. */
static bool decode(const struct approval_request_facts *facts, struct buffer *shown)
{
    struct guard_options options = {facts->masks, GUARD_MASK_OUTBOUND, .codings = facts->codings};
    options.rules.credentials = CREDENTIALS_IGNORED;
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    SCOPED(buffer_release)
    struct buffer decoded = BUFFER_UP_TO(APPROVAL_BODY_MAX + GUARD_OUTPUT_MAX);
    struct slice rest = facts->body;
    enum guard_status status = guard ? GUARD_BUSY : GUARD_OVERLOADED;
    for (int i = 0; i < DECODING_STEPS_MAX && status == GUARD_BUSY &&
                    buffer_length(&decoded) <= APPROVAL_BODY_MAX;
         i++)
        status = guard_step(guard, &rest, GUARD_END, &decoded);
    buffer_append(shown, slice_take(buffer_view(&decoded), APPROVAL_BODY_MAX));
    return status == GUARD_DONE && !decoded.failed && buffer_length(&decoded) <= APPROVAL_BODY_MAX;
}

static void add_sentence(struct buffer *note, const char *sentence)
{
    buffer_printf(note, "%s%s", buffer_length(note) ? " " : "", sentence);
}

/* An agent could show one request, and count on the origin to read another. */
static void note_other_readings(struct buffer *note, const struct approval_request_facts *facts,
                                struct slice body)
{
    const struct policy_request *request = facts->request;
    struct form_reader form;
    if (form_reader_start(&form, request->method, &request->message))
        form_reader_feed(&form, body);
    form_reader_finish(&form);
    if (facts->codings.length && facts->body.length)
        add_sentence(note, "The body is shown decoded; an origin that ignores Content-Encoding "
                           "reads other text in it.");
    if (override_find_methods(request->method, &request->message).overrides ||
        request->body_overrides || form.found)
        add_sentence(note, "A header, parameter or field asks the origin to use another method.");
    if (override_replaces_path(&request->message))
        add_sentence(note, "A header asks the origin to use another path.");
}

static bool add_extent(cJSON *petition, const struct approval_request_facts *facts,
                       struct buffer *shown)
{
    static const char *const warnings[] = {
        [EXTENT_WHOLE] = "",
        [EXTENT_LONG_BODY] = "Only the start of the body is shown: it is longer than 1 MiB, and "
                             "the rest will go on unseen.",
        [EXTENT_OPEN_STREAM] = "Only what has come so far is shown: it opens a stream, whose later "
                               "messages will go on unseen.",
        [EXTENT_WEBSOCKET] = "Only the head is being approved: it opens a WebSocket, whose "
                             "messages will go on unseen.",
    };
    enum approval_request_extent extent = facts->extent;
    if (!facts->codings.length || !facts->body.length)
        buffer_append(shown, facts->body);
    else if (!decode(facts, shown) && extent == EXTENT_WHOLE)
        extent = EXTENT_LONG_BODY;
    SCOPED(buffer_release) struct buffer note = BUFFER_UP_TO(LINE_MAX_LENGTH);
    buffer_append_text(&note, warnings[extent]);
    note_other_readings(&note, facts, buffer_view(shown));
    /*
     * An agent can hide the end of any body, by padding it or by pausing in it. It cannot make a
     * WebSocket of a call that is none, and a handshake is shown whole.
     */
    bool is_partial = extent == EXTENT_LONG_BODY || extent == EXTENT_OPEN_STREAM;
    return mask(&facts->masks, shown) &&
           cJSON_AddBoolToObject(petition, "head_only", facts->extent != EXTENT_WHOLE) &&
           cJSON_AddBoolToObject(petition, "partial", is_partial) &&
           cJSON_AddNumberToObject(petition, "body_bytes", (double)facts->body.length) &&
           (buffer_length(&note) ? add_line(petition, "note", &facts->masks, &note)
                                 : !note.failed && cJSON_AddNullToObject(petition, "note"));
}

cJSON *approval_request_make(const struct approval_request_facts *facts, struct buffer *shown)
{
    const struct swap_message *message = &facts->request->message;
    const struct http_head *trailers = facts->trailers ? facts->trailers : &(struct http_head){0};
    cJSON *petition = cJSON_CreateObject();
    if (!cJSON_AddStringToObject(petition, "id", facts->id) ||
        !add_moment(petition, "time", facts->time_ms) ||
        !add_moment(petition, "expires", facts->expires_ms) || !add_parties(petition, facts) ||
        !add_request_line(petition, facts) ||
        !add_fields(petition, "headers", &facts->masks, message->fields, message->field_count) ||
        !add_fields(petition, "trailers", &facts->masks, trailers->fields, trailers->field_count) ||
        !add_extent(petition, facts, shown))
        json_free(&petition);
    return petition;
}

bool approval_request_add_body(cJSON *petition, struct slice shown, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(ESCAPE_LENGTH * shown.length + 1);
    while (shown.length) {
        size_t end = slice_find_byte(shown, '\n');
        text_append_printable(&text, slice_take(shown, end));
        buffer_append_text(&text, end < shown.length ? "\n" : "");
        shown = slice_drop(shown, end + 1);
    }
    return (cJSON_AddStringToObject(petition, "body", buffer_string(&text)) && !text.failed) ||
           error_set(error, "out of memory");
}

bool approval_request_is_overdue(const cJSON *petition, int64_t now_ms)
{
    int64_t expires_ms = 0;
    return !audit_time_parse(audit_json_text(petition, "expires"), &expires_ms) ||
           now_ms >= expires_ms;
}
