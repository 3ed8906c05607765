#include "proxy/audit/record.h"

#include <sys/param.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/action.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/finding.h"

enum {
    SECRETS_MAX = 256,
    PARAMETER_NAME_MAX = 64,
    /* As many as a request can have: after ACTIONS_MAX, one KIND:? of each kind. */
    ACTIONS_LISTED_MAX = ACTIONS_MAX + ACTION_KINDS,
    UTF8_TAIL_MAX = 3,
    /*
     * No list gets another item past this, which leaves room for that item and the detail. The
     * lists are written in order of importance, and real findings and actions always fit.
     */
    LISTS_END = AUDIT_LINE_MAX - 64 * 1024,
    /* Past this, steps go without their arguments, so that there is room for all their names. */
    ARGUMENTS_END = LISTS_END - 256 * 1024,
};

static const char *const VERDICT_NAMES[] = {
    [VERDICT_INCOMPLETE] = "incomplete",
    [VERDICT_ALLOWED] = "allowed",
    [VERDICT_REFUSED] = "refused",
    [VERDICT_FAILED] = "failed",
};

_Static_assert((int)AUDIT_ID_LENGTH < (int)AUDIT_ID_SIZE, "an id and its terminator must fit");

void audit_new_id(char id[static AUDIT_ID_SIZE])
{
    audit_stamp_id(clock_wall_ms(), id);
}

static const struct audit_finding *find_kind(const struct audit_request *request,
                                             enum finding_kind kind)
{
    for (size_t i = 0; i < request->finding_count; i++) {
        if (text_equal(request->findings[i].kind, finding_kind_name(kind)))
            return &request->findings[i];
    }
    return NULL;
}

const struct audit_finding *audit_request_leak(const struct audit_request *request)
{
    const struct audit_finding *secret = find_kind(request, FINDING_SECRET);
    return secret ? secret : find_kind(request, FINDING_CREDENTIAL);
}

/*
 * In doubt a credential counts as sent, since the reader then has a key to replace. A request that
 * failed may well have arrived, and so may the start of a stream that a real secret ended later.
 */
bool audit_request_kept_back(const struct audit_request *request, enum finding_kind kind)
{
    return !request->has_left || (request->reason == REASON_SECRET_LEAK &&
                                  (kind == FINDING_SECRET || !find_kind(request, FINDING_SECRET)));
}

bool audit_finding_is_in_response(const struct audit_finding *finding)
{
    return slice_starts_with(slice_of(finding->where), SLICE("response"));
}

/* Both are compared with a name's letters and digits alone: `X-Amz-Signature`, `api_key`. */
static const char *const CREDENTIAL_NAMES[] = {
    "key", "sig", "code", "auth", "pass", "pwd", "jwt", "sas", "hmac", "otp", "ticket", "appid",
};
static const char *const CREDENTIAL_ENDINGS[] = {
    "token",        "secret",          "password",    "passwd",        "signature",
    "apikey",       "accesskey",       "secretkey",   "authkey",       "privatekey",
    "appkey",       "subscriptionkey", "credential",  "authorization", "assertion",
    "codeverifier", "sessionid",       "credentials", "passphrase",
};

/* Decodes escapes, folds case and drops punctuation. Of a long name it keeps the end. */
static struct slice simplify(struct slice name, char space[static PARAMETER_NAME_MAX])
{
    if (name.length > PARAMETER_NAME_MAX)
        name = slice_drop(name, name.length - PARAMETER_NAME_MAX);
    size_t length = 0;
    for (size_t i = 0; i < name.length; i++) {
        char c = name.data[i];
        if (c == '%' && i + 2 < name.length && ascii_hex_value(name.data[i + 1]) >= 0 &&
            ascii_hex_value(name.data[i + 2]) >= 0) {
            c = (char)(ascii_hex_value(name.data[i + 1]) * 16 + ascii_hex_value(name.data[i + 2]));
            i += 2;
        }
        if (ascii_is_alnum(c))
            space[length++] = ascii_lower(c);
    }
    return (struct slice){space, length};
}

static bool names_credential(struct slice name)
{
    char space[PARAMETER_NAME_MAX];
    struct slice simple = simplify(name, space);
    for (size_t i = 0; i < COUNT_OF(CREDENTIAL_NAMES); i++) {
        if (slice_equal(simple, slice_of(CREDENTIAL_NAMES[i])))
            return true;
    }
    for (size_t i = 0; i < COUNT_OF(CREDENTIAL_ENDINGS); i++) {
        if (slice_ends_with(simple, slice_of(CREDENTIAL_ENDINGS[i])))
            return true;
    }
    return false;
}

/* The offset of the first of `stops`, or the length. */
static size_t span_until(struct slice text, const char *stops)
{
    for (; *stops; stops++)
        text = slice_take(text, slice_find_byte(text, *stops));
    return text.length;
}

static bool append_fitting(struct buffer *out, struct slice text)
{
    size_t room = out->limit - buffer_length(out);
    buffer_append(out, slice_take(text, room));
    return text.length <= room;
}

/* Only a malformed request's target has any, but such a request is recorded too. */
static bool mask_user(struct buffer *out, struct slice *target)
{
    size_t start = slice_find_byte(*target, '/');
    if (!start || !slice_starts_with(slice_drop(*target, start), SLICE("//")))
        return true;
    start += 2;
    size_t end = start + span_until(slice_drop(*target, start), "/?#");
    while (end > start && target->data[end - 1] != '@')
        end--;
    if (end == start)
        return true;
    struct slice scheme = slice_take(*target, start);
    *target = slice_drop(*target, end);
    return append_fitting(out, scheme) && append_fitting(out, SLICE("***@"));
}

bool audit_target_mask(struct buffer *out, struct slice target)
{
    bool fits = mask_user(out, &target);
    bool is_parameter = false;
    bool in_path = true;
    while (fits && target.length) {
        /* Nothing past the room that is left can be kept, so there is no need to search it. */
        size_t end = span_until(slice_take(target, out->limit + 1), "?&;#");
        size_t equals = slice_find_byte(slice_take(target, end), '=');
        if (is_parameter && equals + 1 < end && names_credential(slice_take(target, equals))) {
            /* A path's parameter must not hide the segments or the query after it. */
            end = span_until(target, in_path ? "&/?" : "&");
            fits = append_fitting(out, slice_take(target, equals + 1)) &&
                   append_fitting(out, SLICE("***"));
        } else {
            fits = append_fitting(out, slice_take(target, end));
        }
        struct slice separator = slice_take(slice_drop(target, end), 1);
        fits = fits && append_fitting(out, separator);
        in_path &= span_until(separator, "?#") != 0;
        target = slice_drop(target, end + 1);
        is_parameter = true;
    }
    return fits;
}

/*
 * An empty text is written as null. Many readers end a string at \u0000, which would let an agent
 * hide the rest, so that byte becomes U+FFFD.
 */
static void add_text(struct json_writer *json, const char *key, struct slice text)
{
    if (!text.length) {
        json_string(json, key, NULL);
    } else if (slice_find_byte(text, '\0') == text.length) {
        json_slice(json, key, text);
    } else {
        SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(text.length);
        for (size_t i = 0; i < text.length; i++)
            buffer_append(&copy, text.data[i] ? (struct slice){text.data + i, 1} : SLICE("\xff"));
        json_slice(json, key, buffer_view(&copy));
    }
}

/* At most `limit` bytes, and no part of a character. */
struct slice audit_take_characters(struct slice text, size_t limit)
{
    size_t end = limit;
    while (end && end < text.length && limit - end < UTF8_TAIL_MAX &&
           ((unsigned char)text.data[end] & 0xc0) == 0x80)
        end--;
    return slice_take(text, end);
}

static void add_name(struct json_writer *json, const char *key, const char *name)
{
    add_text(json, key, slice_take(slice_of(name), AUDIT_NAME_MAX));
}

static void add_known_number(struct json_writer *json, const char *key, uint64_t number)
{
    if (number)
        json_number(json, key, number);
    else
        add_name(json, key, NULL);
}

static void add_detail(struct json_writer *json, const char *detail)
{
    if (detail && *detail)
        add_text(json, "detail", slice_take(slice_of(detail), AUDIT_DETAIL_MAX));
}

/* Readers rely on finding these first, in this order. */
static struct json_writer start(struct buffer *body, enum audit_kind kind, const char *id,
                                int64_t time_ms)
{
    char time[AUDIT_TIME_SIZE];
    audit_stamp_time(time_ms, time);
    struct json_writer json = audit_body_start(body, kind);
    add_name(&json, "id", id);
    add_name(&json, "time", time);
    return json;
}

static struct json_writer start_with_new_id(struct buffer *body, enum audit_kind kind,
                                            int64_t time_ms)
{
    char id[AUDIT_ID_LENGTH + 1];
    audit_stamp_id(time_ms, id);
    return start(body, kind, id, time_ms);
}

static void add_question(struct json_writer *json, const struct audit_request *request)
{
    const struct destination *to = request->destination;
    if (to && !*to->host.name)
        to = NULL;
    char client[AUTHORITY_TEXT_SIZE];
    endpoint_format(&request->client, client);
    add_name(json, "agent", request->agent);
    add_name(json, "client", request->client.port ? client : NULL);
    add_text(json, "method", slice_take(request->method, AUDIT_NAME_MAX));
    add_name(json, "scheme", to && to->port ? scheme_name(to->scheme) : NULL);
    add_name(json, "host", to ? to->host.name : NULL);
    add_known_number(json, "port", to ? to->port : 0);
    SCOPED(buffer_release) struct buffer path = BUFFER_UP_TO(AUDIT_PATH_MAX);
    bool is_whole = audit_target_mask(&path, request->path);
    json->out->failed |= path.failed;
    add_text(json, "path", buffer_view(&path));
    if (!is_whole)
        json_bool(json, "path_truncated", true);
    add_name(json, "protocol", request->protocol);
    if (request->other_methods && request->other_methods[0])
        add_text(json, "other_methods", slice_of(request->other_methods));
    if (request->uninspected)
        json_bool(json, "inspected", false);
    add_name(json, "rule", request->rule);
    if (request->decided_by)
        add_name(json, "decided_by", request->decided_by);
    if (request->subject)
        add_name(json, "subject", request->subject);
    if (request->run)
        add_name(json, "run", request->run);
    if (request->turn_of)
        add_name(json, "turn_of", request->turn_of);
}

static void add_secrets(struct json_writer *json, const char *key, const char *const *names,
                        size_t count)
{
    json_open(json, key, '[');
    for (size_t i = 0; i < count && i < SECRETS_MAX; i++)
        add_name(json, NULL, names[i]);
    json_close(json, ']');
}

static void add_findings(struct json_writer *json, const struct audit_request *request)
{
    json_open(json, "findings", '[');
    for (size_t i = 0; i < request->finding_count && i < AUDIT_FINDINGS_MAX; i++) {
        if (buffer_length(json->out) > LISTS_END)
            break;
        const struct audit_finding *finding = &request->findings[i];
        json_open(json, NULL, '{');
        add_name(json, "kind", finding->kind);
        add_name(json, "secret", finding->secret);
        add_name(json, "where", finding->where);
        add_name(json, "encoding", finding->encoding);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static bool is_repeat(const char *const *actions, const uint32_t *hashes, size_t index)
{
    for (size_t i = 0; i < index; i++) {
        if (hashes[i] == hashes[index] && text_equal(actions[i], actions[index]))
            return true;
    }
    return false;
}

/* Two fetches from one host have the same text, and so may two names once they are masked. */
static void add_actions(struct json_writer *json, const struct audit_request *request)
{
    if (!request->action_count)
        return;
    uint32_t hashes[ACTIONS_LISTED_MAX];
    size_t done = 0;
    json_open(json, "actions", '[');
    for (; done < MIN(request->action_count, COUNT_OF(hashes)); done++) {
        if (buffer_length(json->out) > LISTS_END)
            break;
        struct slice action = slice_of(request->actions[done]);
        hashes[done] = slice_hash(action);
        if (!is_repeat(request->actions, hashes, done))
            add_text(json, NULL, audit_take_characters(action, AUDIT_ACTION_LENGTH_MAX));
    }
    json_close(json, ']');
    if (done < request->action_count)
        json_number(json, "actions_omitted", request->action_count - done);
}

static void add_usage(struct json_writer *json, const struct usage *usage)
{
    if (!usage) {
        json_string(json, "usage", NULL);
        return;
    }
    json_open(json, "usage", '{');
    json_number(json, "input_tokens", usage->input);
    json_number(json, "output_tokens", usage->output);
    json_number(json, "cache_read_tokens", usage->cache_read);
    json_number(json, "cache_write_tokens", usage->cache_write);
    json_close(json, '}');
}

static void add_step(struct json_writer *json, const struct audit_step *step)
{
    json_open(json, NULL, '{');
    add_text(json, "name", audit_take_characters(step->name, AUDIT_NAME_MAX));
    if (step->arguments.data) {
        size_t room = buffer_length(json->out) > ARGUMENTS_END ? 0 : AUDIT_ARGUMENTS_MAX;
        struct slice kept = audit_take_characters(step->arguments, room);
        if (kept.length)
            add_text(json, "arguments", kept);
        else
            json_string(json, "arguments", "");
        if (step->is_cut || kept.length < step->arguments.length)
            json_bool(json, "arguments_truncated", true);
    }
    json_close(json, '}');
}

static void add_call(struct json_writer *json, const struct audit_call *call)
{
    add_usage(json, call->usage);
    if (call->estimated_tokens)
        json_number(json, "estimated_tokens", call->estimated_tokens);
    size_t done = 0;
    json_open(json, "steps", '[');
    for (; done < call->step_count && buffer_length(json->out) <= LISTS_END; done++)
        add_step(json, &call->steps[done]);
    json_close(json, ']');
    size_t omitted = call->steps_omitted + (call->step_count - done);
    if (omitted)
        json_number(json, "steps_omitted", omitted);
}

static void add_outcome(struct json_writer *json, const struct audit_request *request)
{
    add_name(json, "verdict", VERDICT_NAMES[request->verdict]);
    add_name(json, "reason", reason_name(request->reason));
    add_known_number(json, "status", request->status);
    add_secrets(json, "secrets", request->secrets, request->secret_count);
    add_findings(json, request);
    add_actions(json, request);
    if (request->call)
        add_call(json, request->call);
    json_number(json, "bytes_up", request->bytes_up);
    json_number(json, "bytes_down", request->bytes_down);
    json_number(json, "duration_ms", request->duration_ms);
    add_detail(json, request->detail);
}

/* Since its `begin`, a held request has been answered, and decided and masked by a later policy. */
static struct json_writer start_sequel(struct buffer *body, enum audit_kind kind,
                                       const struct audit_request *request)
{
    struct json_writer json = audit_body_start(body, kind);
    add_name(&json, "id", request->id);
    if (request->hold != AUDIT_NEVER_HELD)
        add_question(&json, request);
    return json;
}

void audit_record_begin(struct buffer *body, const struct audit_request *request)
{
    bool is_release = request->hold == AUDIT_RELEASED;
    struct json_writer json = is_release
                                  ? start_sequel(body, AUDIT_KIND_RELEASE, request)
                                  : start(body, AUDIT_KIND_BEGIN, request->id, request->time_ms);
    if (!is_release)
        add_question(&json, request);
    bool is_held = request->hold == AUDIT_HELD;
    if (is_held) {
        json_bool(&json, "held", true);
        add_secrets(&json, "held_secrets", request->secrets, request->secret_count);
    }
    add_secrets(&json, "secrets", request->secrets, is_held ? 0 : request->secret_count);
    add_findings(&json, request);
    add_actions(&json, request);
}

void audit_record_end(struct buffer *body, const struct audit_request *request)
{
    struct json_writer json = start_sequel(body, AUDIT_KIND_END, request);
    add_outcome(&json, request);
}

void audit_record_request(struct buffer *body, const struct audit_request *request)
{
    struct json_writer json = start(body, AUDIT_KIND_REQUEST, request->id, request->time_ms);
    add_question(&json, request);
    add_outcome(&json, request);
}

void audit_record_change(struct buffer *body, const struct audit_change *change, int64_t time_ms)
{
    struct json_writer json = start_with_new_id(body, AUDIT_KIND_CHANGE, time_ms);
    add_name(&json, "action", change->action);
    add_name(&json, "object", change->object);
    add_name(&json, "name", change->name);
    add_name(&json, "actor", change->actor);
    add_detail(&json, change->detail);
}

static void add_run(struct json_writer *json, const char *action, const struct audit_run *run)
{
    add_name(json, "action", action);
    add_name(json, "run", run->id);
    add_name(json, "agent", run->agent);
    add_name(json, "actor", run->actor);
    add_text(json, "command", slice_take(slice_of(run->command), AUDIT_DETAIL_MAX));
    add_text(json, "folder", slice_take(slice_of(run->folder), AUDIT_DETAIL_MAX));
    add_name(json, "preset", run->preset);
    add_detail(json, run->detail);
}

void audit_record_run_start(struct buffer *body, const struct audit_run *run, int64_t time_ms)
{
    struct json_writer json = start(body, AUDIT_KIND_RUN, run->id, time_ms);
    add_run(&json, "start", run);
}

void audit_record_run_end(struct buffer *body, const struct audit_run *run, int64_t time_ms)
{
    struct json_writer json = start_with_new_id(body, AUDIT_KIND_RUN, time_ms);
    add_run(&json, "end", run);
    if (run->exit_status < 0)
        add_name(&json, "exit_status", NULL);
    else
        json_number(&json, "exit_status", (uint64_t)run->exit_status);
}

void audit_record_gap(struct buffer *body, uint64_t count, int64_t time_ms)
{
    struct json_writer json = start_with_new_id(body, AUDIT_KIND_GAP, time_ms);
    json_number(&json, "count", count);
}
