#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "proxy/audit/files/query.h"
#include "proxy/audit/flood.h"
#include "proxy/audit/json.h"
#include "proxy/audit/record.h"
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
    const struct audit_request request = {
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
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_request(&body, &request);
    assert_false(body.failed);
    assert_null(strpbrk(buffer_string(&body), "\n\x1b\xff"));
    SCOPED(json_free) cJSON *json = parse_body(buffer_view(&body));
    assert_true(audit_json_is_true(json, "path_truncated"));
    assert_true(slice_equal(audit_json_text(json, "method"), SLICE("A\ufffdB")));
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

static void a_change_names_its_actor_only_if_it_has_one(void **state)
{
    (void)state;
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    struct audit_change change = {.action = "add", .object = "rule", .name = "1", .detail = "x"};
    audit_record_change(&body, &change, 0);
    assert_true(slice_ends_with(buffer_view(&body), SLICE("\"name\":\"1\",\"detail\":\"x\"")));

    buffer_clear(&body);
    change.actor = "ann";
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(credential_parameters_are_masked),
        cmocka_unit_test(a_cut_at_any_length_shows_no_credential),
        cmocka_unit_test(the_largest_and_worst_request_is_one_line_of_json),
        cmocka_unit_test(stamps_carry_their_time),
        cmocka_unit_test(a_change_names_its_actor_only_if_it_has_one),
        cmocka_unit_test(a_flood_is_folded_for_its_sender_alone),
        cmocka_unit_test(past_every_bound_a_folded_record_still_names_its_secret),
        cmocka_unit_test(failed_logins_do_not_use_up_the_allowance_of_the_agent_that_they_name),
        cmocka_unit_test(many_sources_neither_fill_the_disk_nor_silence_agents),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
