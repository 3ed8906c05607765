/* What the receipt of a `run` does with a preset's patterns, and with more than it can hold. */
#include <stdlib.h>

#include "proxy/base/counter_map.h"
#include "proxy/node/receipt.h"
#include "tests/unit/support/policy.h"

#define NAME "run-01234567"
#define HEADING "coatcheck: receipt for " NAME

static const struct audit_finding SECRET_FOUND = {"secret", "API_KEY", "request body", "plain"};
static const struct audit_finding CREDENTIAL_FOUND = {"credential_pattern", "Stripe key",
                                                      "request body", "plain"};
static const struct audit_finding PLACEHOLDER_FOUND = {"placeholder", "API_KEY", "request body",
                                                       "plain"};

static struct receipt *start(struct receipt_options options)
{
    struct error error;
    options.agent = NAME;
    struct receipt *receipt = receipt_new(&options, &error);
    assert_non_null(receipt);
    return receipt;
}

static void note(struct receipt *receipt, const char *url, struct audit_request request)
{
    struct destination destination;
    struct slice authority;
    assert_true(url_parse(slice_of(url), &destination, &authority, &request.path));
    request.destination = &destination;
    receipt_note(receipt, &request);
}

static void refuse(struct receipt *receipt, const char *url, enum reason reason,
                   const struct audit_finding *finding)
{
    note(receipt, url,
         (struct audit_request){.verdict = VERDICT_REFUSED,
                                .reason = reason,
                                .findings = finding,
                                .finding_count = finding != NULL});
}

static void refuse_lookup(struct receipt *receipt, const char *name)
{
    struct destination destination = {0};
    assert_true(
        slice_to_string(slice_of(name), destination.host.name, sizeof destination.host.name));
    receipt_note(receipt, &(struct audit_request){.destination = &destination,
                                                  .protocol = "DNS",
                                                  .verdict = VERDICT_REFUSED,
                                                  .reason = REASON_HOST_NOT_ALLOWED});
}

/* The text lasts until the next call. */
static const char *printed(struct receipt *receipt)
{
    static char text[16384];
    SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(RECEIPT_MAX);
    receipt_write(receipt, &out);
    assert_true(slice_to_string(buffer_view(&out), text, sizeof text));
    return text;
}

static char *telemetry_patterns[] = {"*.metrics.test", "https://api.test:8443/events/**"};
static const struct text_list TELEMETRY = {telemetry_patterns, COUNT_OF(telemetry_patterns)};

static void refused_telemetry_is_left_out(void **state)
{
    (void)state;
    SCOPED(receipt_free)
    struct receipt *receipt = start((struct receipt_options){.quiet_patterns = &TELEMETRY});
    refuse(receipt, "http://a.metrics.test:81/", REASON_HOST_NOT_ALLOWED, NULL);
    refuse(receipt, "https://api.test:8443/Events/1?a", REASON_RULE_DENIED, &PLACEHOLDER_FOUND);
    refuse_lookup(receipt, "a.metrics.test");
    refuse_lookup(receipt, "api.test");
    assert_string_equal(printed(receipt), HEADING ": no requests\n");

    refuse(receipt, "https://api.test:8443/other", REASON_RULE_DENIED, NULL);
    note(receipt, "https://b.metrics.test/", (struct audit_request){.verdict = VERDICT_ALLOWED});
    assert_mentions(printed(receipt), "api.test:8443 rule_denied (1)\n");
    assert_mentions(printed(receipt), "b.metrics.test (1)\n");
}

static void a_leak_toward_telemetry_is_not_left_out(void **state)
{
    (void)state;
    SCOPED(receipt_free)
    struct receipt *receipt =
        start((struct receipt_options){.quiet = true, .quiet_patterns = &TELEMETRY});
    refuse(receipt, "https://a.metrics.test/", REASON_SECRET_LEAK, &SECRET_FOUND);
    refuse(receipt, "https://b.metrics.test/", REASON_SECRET_LEAK, NULL);
    refuse(receipt, "https://c.metrics.test/", REASON_RULE_DENIED, &CREDENTIAL_FOUND);
    assert_string_equal(
        printed(receipt), HEADING
        "\n"
        "  leak refused        API_KEY to a.metrics.test (1), a secret to b.metrics.test (1)\n"
        "  credential refused  Stripe key to c.metrics.test (1)\n"
        "  refused             c.metrics.test rule_denied (1)\n");
}

static void a_bad_pattern_is_an_error(void **state)
{
    (void)state;
    const struct text_list patterns = {(char *[]){"a.test", "ftp://a.test"}, 2};
    struct error error;
    assert_null(receipt_new(&(struct receipt_options){.quiet_patterns = &patterns}, &error));
    assert_mentions(error.text, "ftp://a.test");
}

static const char *preset_for_model(void *context, const struct destination *destination)
{
    const struct destination model = {SCHEME_HTTPS, {.name = "model.test"}, 443};
    return destination_equal(destination, &model) ? context : NULL;
}

static void advice_names_the_preset_that_would_help(void **state)
{
    (void)state;
    SCOPED(receipt_free)
    struct receipt *receipt =
        start((struct receipt_options){.preset_for = preset_for_model, .context = "claude"});
    refuse_lookup(receipt, "model.test");
    assert_mentions(printed(receipt), "(1); to allow it: --preset claude, or --allow model.test\n");
    refuse(receipt, "https://model.test/", REASON_RULE_DENIED, NULL);
    refuse(receipt, "http://model.test:81/", REASON_HOST_NOT_ALLOWED, NULL);
    assert_mentions(printed(receipt), "model.test rule_denied (1)\n");
    assert_mentions(printed(receipt), "(1); to allow it: --allow http://model.test:81\n");
}

static void a_name_that_is_no_host_stays_text_and_gets_no_advice(void **state)
{
    (void)state;
    SCOPED(receipt_free) struct receipt *receipt = start((struct receipt_options){.quiet = true});
    refuse_lookup(receipt, "*");
    refuse_lookup(receipt, "a\n\033[2J b");
    assert_string_equal(printed(receipt),
                        HEADING "\n"
                                "  refused             '*' host_not_allowed (1)\n"
                                "                      'a\\x0a\\x1b[2J b' host_not_allowed (1)\n");
}

static void a_credential_counts_as_sent_unless_it_was_surely_kept_back(void **state)
{
    (void)state;
    const struct audit_finding both[] = {CREDENTIAL_FOUND, SECRET_FOUND};
    static const struct {
        enum verdict verdict;
        enum reason reason;
        bool has_left;
        size_t finding_count;
        const char *label;
    } cases[] = {
        {VERDICT_FAILED, REASON_CLIENT_GONE, true, 1, "credential sent"},
        {VERDICT_REFUSED, REASON_UNSCANNABLE, true, 1, "credential sent"},
        {VERDICT_REFUSED, REASON_SECRET_LEAK, true, 2, "credential sent"},
        {VERDICT_REFUSED, REASON_SECRET_LEAK, true, 1, "credential refused"},
        {VERDICT_REFUSED, REASON_SECRET_LEAK, false, 2, "credential refused"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(receipt_free) struct receipt *receipt = start((struct receipt_options){0});
        note(receipt, "https://a.test/",
             (struct audit_request){.verdict = cases[i].verdict,
                                    .reason = cases[i].reason,
                                    .has_left = cases[i].has_left,
                                    .findings = both,
                                    .finding_count = cases[i].finding_count});
        assert_mentions(printed(receipt), cases[i].label);
    }
}

static void no_flood_hides_a_leak_or_a_credential(void **state)
{
    (void)state;
    SCOPED(receipt_free) struct receipt *receipt = start((struct receipt_options){0});
    struct audit_request sent = {.verdict = VERDICT_ALLOWED, .has_left = true, .finding_count = 1};
    for (int i = 0; i < 2 * COUNTER_MAP_ROWS_MAX; i++) {
        char url[64];
        char kind[64];
        (void)snprintf(url, sizeof url, "https://h%d.test/", i);
        (void)snprintf(kind, sizeof kind, "Kind %d", i % 30);
        refuse(receipt, url, REASON_HOST_NOT_ALLOWED, NULL);
        const struct audit_finding made_up = {CREDENTIAL_FOUND.kind, kind, "request body", "plain"};
        sent.findings = &made_up;
        note(receipt, url, sent);
    }
    refuse(receipt, "https://last.test/", REASON_SECRET_LEAK, &SECRET_FOUND);
    sent.findings = &CREDENTIAL_FOUND;
    note(receipt, "https://last.test/", sent);
    const char *text = printed(receipt);
    assert_mentions(text, HEADING "\n  leak refused        API_KEY to last.test (1)\n");
    assert_mentions(text, "Kind 0 to h0.test and h30.test and others (667), ");
    assert_mentions(text, ", Stripe key (1)\n");
    assert_mentions(text, "  others (19997)\n");
    assert_mentions(text, ", others (19998)\n");
    assert_in_range(slice_of(text).length, 1, 1500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refused_telemetry_is_left_out),
        cmocka_unit_test(a_leak_toward_telemetry_is_not_left_out),
        cmocka_unit_test(a_bad_pattern_is_an_error),
        cmocka_unit_test(advice_names_the_preset_that_would_help),
        cmocka_unit_test(a_name_that_is_no_host_stays_text_and_gets_no_advice),
        cmocka_unit_test(a_credential_counts_as_sent_unless_it_was_surely_kept_back),
        cmocka_unit_test(no_flood_hides_a_leak_or_a_credential),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
