#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/unit/support/oidc.h"

#define GITHUB "https://token.actions.githubusercontent.com"
#define CLAIMS(...) \
    ((struct text_list){(char *[]){__VA_ARGS__}, COUNT_OF(((char *[]){__VA_ARGS__}))})
#define IDENTITY(...) (&(struct identity_record){.audience = "proxy", __VA_ARGS__})

/* `cause` is NULL if it is sound. */
static void judge(const struct identity_record *identity, const char *cause)
{
    struct error error = {0};
    if (identity_record_check(identity, &error) != !cause)
        fail_msg("%s with %s: %s", identity->issuer, identity->claims.items[0], error.text);
    if (cause)
        oidc_expect_error(&error, cause);
}

static void judge_trust(char *issuer, struct text_list claims, const char *cause)
{
    judge(IDENTITY(.issuer = issuer, .claims = claims), cause);
}

static void the_issuer_is_an_https_url(void **state)
{
    (void)state;
    static char *const good[] = {ISSUER, "https://10.0.0.1:6443/id/", "http://127.0.0.2:1",
                                 "http://[::1]", "http://localhost"};
    static char *const bad[] = {"",
                                "issuer.test",
                                "http://issuer.test",
                                "http://10.0.0.1",
                                "http://localhost.test",
                                ISSUER "?",
                                ISSUER "/a?b",
                                ISSUER "#a",
                                ISSUER "/a b",
                                "https://a:b@issuer.test"};
    for (size_t i = 0; i < COUNT_OF(good); i++)
        judge_trust(good[i], CLAIMS("sub=a"), NULL);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        judge_trust(bad[i], CLAIMS("sub=a"), "https://");
    judge_trust(ISSUER IDENTITY_DISCOVERY_PATH, CLAIMS("sub=a"), "without");
}

static void a_claim_has_a_name_and_a_glob(void **state)
{
    (void)state;
    static char *const cases[][2] = {
        {"sub", "NAME=GLOB"},     {"sub=", "NAME=GLOB"},    {"=a", "NAME=GLOB"},
        {"sub=a\n", "NAME=GLOB"}, {"sub==a", "one ="},      {"sub!=a", "one ="},
        {"sub = a", "one ="},     {"s*=a", "not its name"}, {"/a/=b", "nested"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        judge_trust(ISSUER, CLAIMS("team=red", cases[i][0]), cases[i][1]);
}

static void some_claim_leaves_workloads_out(void **state)
{
    (void)state;
    judge_trust(ISSUER, CLAIMS("sub=*", "/kubernetes.io/namespace=ci"), NULL);
    judge_trust(ISSUER, CLAIMS("sub=*", "repository=*/**"), "every workload");
    judge_trust(ISSUER, CLAIMS("sub=a", "sub=*"), "every workload");
    judge_trust(ISSUER, CLAIMS("aud=proxy", "/iss=https*"), "every workload");
}

static void a_public_issuer_needs_an_account(void **state)
{
    (void)state;
    judge_trust(GITHUB, CLAIMS("sub=repo:acme/*"), NULL);
    judge_trust(GITHUB, CLAIMS("repository_owner_id=7", "ref=*"), NULL);
    judge_trust("https://gitlab.com", CLAIMS("project_path=acme/*"), NULL);
    static char *const wide[] = {"sub=repo:*", "sub=repo:acme*", "repository=*/app",
                                 "ref=refs/heads/main", "job_workflow_ref=acme/app/*"};
    for (size_t i = 0; i < COUNT_OF(wide); i++)
        judge_trust(GITHUB, CLAIMS(wide[i]), "anybody");
}

static void its_agents_have_sound_limits(void **state)
{
    (void)state;
#define SOUND .issuer = ISSUER, .claims = CLAIMS("sub=a")
    judge(IDENTITY(SOUND, .lifetime_ms = IDENTITY_LIFETIME_MAX_MS), NULL);
    judge(IDENTITY(SOUND, .lifetime_ms = IDENTITY_LIFETIME_MAX_MS + 1), "24h");
    judge(IDENTITY(SOUND, .rate = "fast"), "");
    judge(IDENTITY(SOUND, .token_budget = "many"), "");
    judge(IDENTITY(SOUND, .sources = CLAIMS("here")), "");
    judge(IDENTITY(SOUND, .actions = CLAIMS("any")), "");
    judge(&(struct identity_record){SOUND, .audience = ""}, "audience");
}

/* The way back must widen. */
static void expect_narrower(const struct identity_record *wide,
                            const struct identity_record *narrow)
{
    assert_true(record_narrows(&identity_record_type, &wide->record, &narrow->record));
    assert_false(record_narrows(&identity_record_type, &narrow->record, &wide->record));
}

static void expect_unrelated(const struct identity_record *a, const struct identity_record *b)
{
    assert_false(record_narrows(&identity_record_type, &a->record, &b->record));
    assert_false(record_narrows(&identity_record_type, &b->record, &a->record));
}

static void a_change_narrows_only_if_it_admits_no_more(void **state)
{
    (void)state;
    expect_narrower(IDENTITY(.claims = CLAIMS("a=1")), IDENTITY(.claims = CLAIMS("a=1", "b=2")));
    expect_narrower(IDENTITY(.claims = CLAIMS("a=1", "a=2")), IDENTITY(.claims = CLAIMS("a=2")));
    expect_unrelated(IDENTITY(.claims = CLAIMS("a=1")), IDENTITY(.claims = CLAIMS("a=2")));
    expect_narrower(IDENTITY(), IDENTITY(.max_agents = IDENTITY_AGENTS_USUAL - 1));
    expect_narrower(IDENTITY(.max_agents = IDENTITY_AGENTS_USUAL + 1), IDENTITY());
    expect_narrower(IDENTITY(), IDENTITY(.lifetime_ms = IDENTITY_LIFETIME_USUAL_MS - 1));
    expect_narrower(IDENTITY(.lifetime_ms = IDENTITY_LIFETIME_USUAL_MS + 1), IDENTITY());
    char one[] = "{\"keys\":[{\"n\":\"A\"}]}";
    char two[] = "{\"keys\":[{\"n\":\"A\"},{\"n\":\"B\"}]}";
    expect_narrower(IDENTITY(.jwks = two), IDENTITY(.jwks = one));
    expect_unrelated(IDENTITY(), IDENTITY(.jwks = one));
    expect_unrelated(IDENTITY(.issuer = ISSUER), IDENTITY(.issuer = GITHUB));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_issuer_is_an_https_url),
        cmocka_unit_test(a_claim_has_a_name_and_a_glob),
        cmocka_unit_test(some_claim_leaves_workloads_out),
        cmocka_unit_test(a_public_issuer_needs_an_account),
        cmocka_unit_test(its_agents_have_sound_limits),
        cmocka_unit_test(a_change_narrows_only_if_it_admits_no_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
