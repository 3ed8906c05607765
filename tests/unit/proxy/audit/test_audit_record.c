#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "proxy/audit/files/query.h"
#include "proxy/audit/flood.h"
#include "proxy/audit/json.h"
#include "proxy/audit/metrics.h"
#include "proxy/audit/record.h"
#include "proxy/policy/model/action.h"
#include "tokenizer/scan/finding.h"

static cJSON *parse_body(struct slice body)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(AUDIT_LINE_MAX);
    buffer_append(&text, body);
    buffer_append_byte(&text, '}');
    cJSON *json = cJSON_Parse(buffer_string(&text));
    assert_non_null(json);
    return json;
}

static const cJSON *member(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static void assert_body_has(const struct buffer *body, const char *text)
{
    assert_false(body->failed);
    if (!slice_contains(buffer_view(body), slice_of(text)))
        fail_msg("%s is not in %.*s", text, SLICE_ARGS(buffer_view(body)));
}

/* As many as a request can have, as long as they can be, and all different. */
static void give_most_actions(struct audit_request *request, char filler)
{
    static char texts[ACTIONS_MAX + ACTION_KINDS][sizeof "subscription:" + ACTION_NAME_MAX];
    static const char *actions[COUNT_OF(texts)];
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        memset(texts[i], filler, sizeof texts[i] - 1);
        texts[i][snprintf(texts[i], sizeof texts[i], "subscription:%zu", i)] = filler;
        actions[i] = texts[i];
    }
    request->actions = actions;
    request->action_count = COUNT_OF(actions);
}

static void credential_parameters_are_masked(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"/a?api_key=x1&page=2", "/a?api_key=***&page=2"},
        {"/a?q=1&X-Amz-Signature=ab&ACCESS_TOKEN=c", "/a?q=1&X-Amz-Signature=***&ACCESS_TOKEN=***"},
        {"/a?key_passphrase=x", "/a?key_passphrase=***"},
        {"/a?%6bey=x", "/a?%6bey=***"},
        {"/a?password=x;y#z?w&n=1", "/a?password=***&n=1"},
        {"/a;jsessionid=x", "/a;jsessionid=***"},
        {"/a;key=x/b;token=y?n=1&key=z/z", "/a;key=***/b;token=***?n=1&key=***"},
        {"/a?next=/b?token=x", "/a?next=/b?token=***"},
        {"http://me:p@ss@host/a@b", "http://***@host/a@b"},
        {"/key=1?monkey=2&token=&token&max_tokens=5", "/key=1?monkey=2&token=&token&max_tokens=5"},
        {"//a@b/?", "//a@b/?"},
        {"", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(AUDIT_PATH_MAX);
        assert_true(audit_target_mask(&out, slice_of(cases[i][0])));
        assert_string_equal(buffer_string(&out), cases[i][1]);
    }
}

static void a_cut_at_any_length_shows_no_credential(void **state)
{
    (void)state;
    const char *whole = "/path?token=***&b=1";
    for (size_t limit = 1; limit <= strlen(whole); limit++) {
        SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(limit);
        bool fits = audit_target_mask(&out, SLICE("/path?token=zzzzzzzzzzzzzzzzzzzzzzzzzzzz&b=1"));
        assert_int_equal(fits, limit == strlen(whole));
        assert_true(slice_equal(buffer_view(&out), slice_take(slice_of(whole), limit)));
    }
}

static void the_largest_and_worst_request_is_one_line_of_json(void **state)
{
    (void)state;
    static char text[70000];
    static const char *secrets[1000];
    static struct audit_finding findings[1000];
    memset(text, '\x1b', sizeof text - 1);
    memcpy(text, "\"\n\\\xff", sizeof "\"\n\\\xff" - 1);
    for (size_t i = 0; i < COUNT_OF(secrets); i++) {
        secrets[i] = text;
        findings[i] = (struct audit_finding){text, text, text, text};
    }
    static struct audit_step steps[1000];
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        steps[i] = (struct audit_step){slice_of(text), slice_of(text), true};
    struct audit_request request = {
        .call = &(struct audit_call){.steps = steps, .step_count = COUNT_OF(steps)},
        .turn_of = text,
        .agent = text,
        .method = SLICE("A\0B"),
        .path = slice_of(text),
        .rule = text,
        .detail = text,
        .secrets = secrets,
        .secret_count = COUNT_OF(secrets),
        .findings = findings,
        .finding_count = COUNT_OF(findings),
    };
    give_most_actions(&request, '\x1b');
    /* Each list fills the line in turn. What the later ones lose is counted. */
    size_t *const counts[] = {&request.finding_count, &request.action_count, &request.secret_count};
    for (size_t i = 0; i < COUNT_OF(counts); *counts[i++] = 0) {
        SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
        audit_record_request(&body, &request);
        assert_false(body.failed);
        assert_null(strpbrk(buffer_string(&body), "\n\x1b\xff"));
        SCOPED(json_free) cJSON *json = parse_body(buffer_view(&body));
        assert_true(audit_json_is_true(json, "path_truncated"));
        assert_true(slice_equal(audit_json_text(json, "method"), SLICE("A\ufffdB")));
        assert_int_equal(cJSON_GetArraySize(member(json, "actions")),
                         request.action_count - audit_json_number(json, "actions_omitted"));
        assert_int_equal(cJSON_GetArraySize(member(json, "steps")),
                         COUNT_OF(steps) - audit_json_number(json, "steps_omitted"));
    }
}

static void the_most_that_a_request_can_do_loses_only_arguments(void **state)
{
    (void)state;
    static char quotes[2 * AUDIT_ARGUMENTS_MAX];
    static struct audit_step steps[128];
    static struct audit_finding findings[AUDIT_FINDINGS_MAX];
    memset(quotes, '"', sizeof quotes);
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        steps[i] = (struct audit_step){{quotes, 256}, {quotes, sizeof quotes}, false};
    for (size_t i = 0; i < COUNT_OF(findings); i++)
        findings[i] = (struct audit_finding){"placeholder", "A_SECRET", "request body", "base64"};
    struct audit_request request = {
        .findings = findings,
        .finding_count = COUNT_OF(findings),
        .call = &(struct audit_call){.steps = steps, .step_count = COUNT_OF(steps)},
    };
    give_most_actions(&request, '"');
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_end(&body, &request);
    assert_body_has(&body, "\"arguments\":\"\",\"arguments_truncated\":true}]");
    SCOPED(json_free) cJSON *json = parse_body(buffer_view(&body));
    assert_int_equal(cJSON_GetArraySize(member(json, "findings")), COUNT_OF(findings));
    assert_int_equal(cJSON_GetArraySize(member(json, "actions")), request.action_count);
    assert_int_equal(cJSON_GetArraySize(member(json, "steps")), COUNT_OF(steps));
}

static void other_traffic_has_no_member_for_actions_or_calls(void **state)
{
    (void)state;
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_request(&body, &(struct audit_request){0});
    assert_body_has(&body, "\"findings\":[],\"bytes_up\"");
    assert_false(slice_contains(buffer_view(&body), SLICE("turn_of")));
}

static void both_halves_of_a_request_list_each_action_once(void **state)
{
    (void)state;
    const char *const actions[] = {"model:m", "fetch:a.test", "fetch:a.test", "fetch:b.test"};
    struct audit_request request = {.actions = actions, .action_count = 1, .turn_of = "opener"};
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_begin(&body, &request);
    assert_body_has(&body, "\"actions\":[\"model:m\"]");
    assert_body_has(&body, "\"turn_of\":\"opener\"");
    buffer_clear(&body);
    request.action_count = COUNT_OF(actions);
    audit_record_end(&body, &request);
    assert_body_has(&body,
                    "\"actions\":[\"model:m\",\"fetch:a.test\",\"fetch:b.test\"],\"bytes_up");
}

static void a_call_has_its_usage_and_steps(void **state)
{
    (void)state;
    const struct audit_step steps[] = {
        {.name = SLICE("a")}, {SLICE("b"), SLICE(""), false}, {SLICE("c"), SLICE("x\0y"), true}};
    struct audit_call call = {&(struct usage){1, 2, 3, 4}, 0, steps, COUNT_OF(steps), 5};
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_end(&body, &(struct audit_request){.call = &call});
    assert_body_has(&body,
                    "\"usage\":{\"input_tokens\":1,\"output_tokens\":2,"
                    "\"cache_read_tokens\":3,\"cache_write_tokens\":4},\"steps\":["
                    "{\"name\":\"a\"},{\"name\":\"b\",\"arguments\":\"\"},"
                    "{\"name\":\"c\",\"arguments\":\"x\\ufffdy\",\"arguments_truncated\":true}"
                    "],\"steps_omitted\":5,");
    buffer_clear(&body);
    call = (struct audit_call){.estimated_tokens = 70};
    audit_record_end(&body, &(struct audit_request){.call = &call});
    assert_body_has(&body, "\"usage\":null,\"estimated_tokens\":70,\"steps\":[],\"bytes_up\"");
}

static void arguments_are_cut_between_characters(void **state)
{
    (void)state;
    const struct slice character = SLICE("\U0001f600");
    for (size_t inside = 0; inside <= character.length; inside++) {
        SCOPED(buffer_release) struct buffer arguments = BUFFER_UP_TO(2 * AUDIT_ARGUMENTS_MAX);
        buffer_printf(&arguments, "%*s%s", (int)(AUDIT_ARGUMENTS_MAX - inside), "", character.data);
        const struct audit_step given = {SLICE("a"), buffer_view(&arguments), false};
        const struct audit_call call = {.steps = &given, .step_count = 1};
        SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
        audit_record_end(&body, &(struct audit_request){.call = &call});
        SCOPED(json_free) cJSON *json = parse_body(buffer_view(&body));
        const cJSON *step = cJSON_GetArrayItem(member(json, "steps"), 0);
        bool fits = inside == character.length;
        assert_int_equal(audit_json_text(step, "arguments").length,
                         AUDIT_ARGUMENTS_MAX - (fits ? 0 : inside));
        assert_int_equal(audit_json_is_true(step, "arguments_truncated"), !fits);
    }
}

static void stamps_carry_their_time(void **state)
{
    (void)state;
    char time[AUDIT_TIME_SIZE];
    audit_stamp_time(1769851800123, time);
    assert_string_equal(time, "2026-01-31T09:30:00.123Z");
    audit_stamp_time(INT64_MAX, time);
    assert_string_equal(time, "9999-12-31T23:59:59.999Z");

    char ids[2][AUDIT_ID_LENGTH + 1];
    audit_stamp_id(33, ids[0]);
    audit_stamp_id(33, ids[1]);
    assert_memory_equal(ids[0], "0000000011", 10);
    assert_string_not_equal(ids[0], ids[1]);
}

static void a_change_names_its_actor(void **state)
{
    (void)state;
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    struct audit_change change = {"add", "rule", "1", .detail = "x", .actor = "ann"};
    audit_record_change(&body, &change, 0);
    SCOPED(json_free) cJSON *json = parse_body(buffer_view(&body));
    assert_true(slice_equal(audit_json_text(json, "actor"), SLICE("ann")));
}

static void keep_folded(void *list, struct slice body)
{
    cJSON_AddItemToArray(list, parse_body(body));
}

static void a_flood_is_folded_for_its_sender_alone(void **state)
{
    (void)state;
    SCOPED(audit_flood_release) struct audit_flood flood = {0};
    struct audit_request request = {.agent = "loud", .reason = REASON_HOST_NOT_ALLOWED};
    for (int i = 0; i < 150; i++)
        assert_int_equal(audit_flood_admit(&flood, &request, 5000), i < AUDIT_FLOOD_RECORDS_MAX);
    request.reason = REASON_SECRET_LEAK;
    assert_false(audit_flood_admit(&flood, &request, 5000));
    assert_true(audit_flood_admit(&flood, &(struct audit_request){.agent = "quiet"}, 5000));

    SCOPED(json_free) cJSON *folded = cJSON_CreateArray();
    audit_flood_settle(&flood, 5999, keep_folded, folded);
    assert_int_equal(cJSON_GetArraySize(folded), 0);
    audit_flood_settle(&flood, 6000, keep_folded, folded);
    assert_int_equal(cJSON_GetArraySize(folded), 1);
    const cJSON *record = cJSON_GetArrayItem(folded, 0);
    assert_int_equal(audit_json_number(record, "count"), 51);
    assert_int_equal(
        audit_json_number(cJSON_GetObjectItemCaseSensitive(record, "reasons"), "secret_leak"), 1);
    assert_true(audit_flood_admit(&flood, &request, 6000));
}

static void what_a_sender_owes_comes_off_its_allowance(void **state)
{
    (void)state;
    SCOPED(audit_flood_release) struct audit_flood flood = {0};
    const struct audit_request request = {.agent = "loud",
                                          .records_owed = AUDIT_FLOOD_RECORDS_MAX - 3};
    for (int i = 0; i < 5; i++)
        assert_int_equal(audit_flood_admit(&flood, &request, 0), i < 3);
}

static void past_every_bound_a_folded_record_still_names_its_secret(void **state)
{
    (void)state;
    static const char *const names[] = {"A", "B", "C", "D", "E", "F", "G", "H"};
    SCOPED(audit_flood_release) struct audit_flood flood = {0};
    struct audit_finding findings[COUNT_OF(names) + 1];
    struct audit_request request = {.agent = "loud", .findings = findings};
    uint64_t counted = 0;
    for (size_t sent = 0; sent < 2000; sent++) {
        request.finding_count = 0;
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            if (sent >> i & 1)
                findings[request.finding_count++] = (struct audit_finding){
                    .kind = finding_kind_name(FINDING_PLACEHOLDER), .secret = names[i]};
        }
        findings[request.finding_count++] =
            (struct audit_finding){.kind = finding_kind_name(FINDING_SECRET), .secret = "REAL"};
        counted += audit_flood_admit(&flood, &request, 0);
    }
    assert_in_range(counted, AUDIT_FLOOD_RECORDS_MAX, COUNT_OF(findings) * AUDIT_FLOOD_RECORDS_MAX);

    SCOPED(json_free) cJSON *folded = cJSON_CreateArray();
    audit_flood_settle(&flood, AUDIT_FLOOD_WINDOW_MS, keep_folded, folded);
    assert_in_range(cJSON_GetArraySize(folded), 64, 65);
    const cJSON *record = NULL;
    cJSON_ArrayForEach (record, folded) {
        assert_true(audit_query_accepts(&(struct audit_query){.secret = "REAL"}, record));
        counted += audit_json_number(record, "count");
    }
    assert_int_equal(counted, 2000);
}

static void failed_logins_do_not_use_up_the_allowance_of_the_agent_that_they_name(void **state)
{
    (void)state;
    SCOPED(audit_flood_release) struct audit_flood flood = {0};
    struct audit_request request = {.agent = "bot", .reason = REASON_UNAUTHENTICATED};
    for (int i = 0; i < 150; i++)
        assert_int_equal(audit_flood_admit(&flood, &request, 0), i < AUDIT_FLOOD_RECORDS_MAX);
    request.reason = REASON_SECRET_LEAK;
    assert_true(audit_flood_admit(&flood, &request, 0));
}

static void many_sources_neither_fill_the_disk_nor_silence_agents(void **state)
{
    (void)state;
    SCOPED(audit_flood_release) struct audit_flood flood = {0};
    uint64_t admitted = 0;
    for (uint16_t i = 0; i < 5000; i++) {
        struct audit_request request = {.reason = REASON_UNAUTHENTICATED};
        memcpy(request.client.ip.bytes, &i, sizeof i);
        admitted += audit_flood_admit(&flood, &request, 0);
    }
    assert_in_range(admitted, 1, 100);
    assert_true(audit_flood_admit(&flood, &(struct audit_request){.agent = "quiet"}, 0));
    SCOPED(json_free) cJSON *folded = cJSON_CreateArray();
    audit_flood_settle(&flood, AUDIT_FLOOD_WINDOW_MS, keep_folded, folded);
    assert_int_equal(audit_json_number(cJSON_GetArrayItem(folded, 0), "count"), 5000 - admitted);
}

static uint64_t count_folded(const cJSON *folded, const char *glob)
{
    const struct audit_query query = {.actions = {glob}, .action_count = glob != NULL};
    uint64_t count = 0;
    const cJSON *record = NULL;
    cJSON_ArrayForEach (record, folded)
        count += audit_query_accepts(&query, record) ? audit_json_number(record, "count") : 0;
    return count;
}

static void a_flood_is_folded_by_its_actions(void **state)
{
    (void)state;
    SCOPED(audit_flood_release) struct audit_flood flood = {0};
    const char *const actions[] = {"push:main", "delete:old"};
    struct audit_request request = {.agent = "loud", .reason = REASON_RULE_DENIED};
    for (int i = 0; i < AUDIT_FLOOD_RECORDS_MAX; i++)
        assert_true(audit_flood_admit(&flood, &request, 0));
    request.actions = actions;
    for (size_t i = 0; i < 30; i++) {
        request.action_count = i % 3;
        assert_false(audit_flood_admit(&flood, &request, 0));
    }
    SCOPED(json_free) cJSON *folded = cJSON_CreateArray();
    audit_flood_settle(&flood, AUDIT_FLOOD_WINDOW_MS, keep_folded, folded);
    assert_int_equal(cJSON_GetArraySize(folded), 3);
    assert_int_equal(count_folded(folded, NULL), 30);
    assert_int_equal(count_folded(folded, "push:main"), 20);
    assert_int_equal(count_folded(folded, "delete:*"), 10);
}

static void past_every_bound_a_folded_record_has_the_kinds_of_its_actions(void **state)
{
    (void)state;
    SCOPED(audit_flood_release) struct audit_flood flood = {0};
    char text[32];
    const struct audit_request request = {
        .agent = "loud", .actions = (const char *[]){text}, .action_count = 1};
    for (int i = 0; i < AUDIT_FLOOD_RECORDS_MAX + 1000; i++) {
        (void)snprintf(text, sizeof text, "%s:%d", i % 2 ? "push" : "tool", i);
        assert_int_equal(audit_flood_admit(&flood, &request, 0), i < AUDIT_FLOOD_RECORDS_MAX);
    }
    SCOPED(json_free) cJSON *folded = cJSON_CreateArray();
    audit_flood_settle(&flood, AUDIT_FLOOD_WINDOW_MS, keep_folded, folded);
    assert_int_equal(cJSON_GetArraySize(folded), 64 + 2);
    assert_int_equal(count_folded(folded, "push:*"), 500);
    assert_int_equal(count_folded(folded, "tool:?"), 500 - 32);
    assert_int_equal(count_folded(folded, "tool:100"), 1);
}

static void large_refusals_use_up_their_allowance_sooner(void **state)
{
    (void)state;
    SCOPED(audit_flood_release) struct audit_flood flood = {0};
    struct audit_request request = {.agent = "loud"};
    uint64_t admitted = 0;
    for (int filler = 'a'; filler <= 'z'; filler++) {
        give_most_actions(&request, (char)filler);
        admitted += audit_flood_admit(&flood, &request, 0);
    }
    SCOPED(json_free) cJSON *folded = cJSON_CreateArray();
    audit_flood_settle(&flood, AUDIT_FLOOD_WINDOW_MS, keep_folded, folded);
    assert_int_equal(admitted, 2);
    assert_int_equal(cJSON_GetArraySize(folded), 2);
    assert_int_equal(count_folded(folded, "subscription:*"), 26 - admitted);
}

/* The start of a stream, with the credential in it, may have arrived before a secret ended it. */
static void a_credential_counts_as_passed_if_only_a_secret_stopped_its_request(void **state)
{
    (void)state;
    const struct audit_finding findings[] = {
        {finding_kind_name(FINDING_CREDENTIAL), "Stripe key", "request body", "plain"},
        {finding_kind_name(FINDING_SECRET), "KEY", "request body", "plain"}};
    static struct metrics metrics;
    metrics_note(&metrics, &(struct audit_request){.verdict = VERDICT_REFUSED,
                                                   .reason = REASON_SECRET_LEAK,
                                                   .has_left = true,
                                                   .findings = findings,
                                                   .finding_count = COUNT_OF(findings)});
    SCOPED(buffer_release) struct buffer page = BUFFER_UP_TO(AUDIT_LINE_MAX);
    metrics_write(&metrics, NULL, &page);
    const char *text = buffer_string(&page);
    assert_non_null(
        strstr(text, "\"credential_pattern\",direction=\"up\",outcome=\"passed\"} 1\n"));
    assert_non_null(strstr(text, "\"secret\",direction=\"up\",outcome=\"blocked\"} 1\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(credential_parameters_are_masked),
        cmocka_unit_test(a_cut_at_any_length_shows_no_credential),
        cmocka_unit_test(the_largest_and_worst_request_is_one_line_of_json),
        cmocka_unit_test(stamps_carry_their_time),
        cmocka_unit_test(a_change_names_its_actor),
        cmocka_unit_test(a_flood_is_folded_for_its_sender_alone),
        cmocka_unit_test(what_a_sender_owes_comes_off_its_allowance),
        cmocka_unit_test(past_every_bound_a_folded_record_still_names_its_secret),
        cmocka_unit_test(failed_logins_do_not_use_up_the_allowance_of_the_agent_that_they_name),
        cmocka_unit_test(many_sources_neither_fill_the_disk_nor_silence_agents),
        cmocka_unit_test(other_traffic_has_no_member_for_actions_or_calls),
        cmocka_unit_test(both_halves_of_a_request_list_each_action_once),
        cmocka_unit_test(a_call_has_its_usage_and_steps),
        cmocka_unit_test(arguments_are_cut_between_characters),
        cmocka_unit_test(the_most_that_a_request_can_do_loses_only_arguments),
        cmocka_unit_test(a_flood_is_folded_by_its_actions),
        cmocka_unit_test(past_every_bound_a_folded_record_has_the_kinds_of_its_actions),
        cmocka_unit_test(large_refusals_use_up_their_allowance_sooner),
        cmocka_unit_test(a_credential_counts_as_passed_if_only_a_secret_stopped_its_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
