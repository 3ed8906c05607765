#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/ec.h>
#include <poll.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "tests/unit/support/oidc.h"

static EVP_PKEY *old_key, *new_key;
static struct oidc_verifier *verifier;
static struct identity_record identities[2];
static size_t identity_count;
static struct error last_error;
static int64_t now_ms;

/* The test plays the process that fetches. */
static int writer = -1;
static unsigned fetches;
static bool can_start;

static int start_fetch(void *context, const struct identity_record *identity, struct error *error)
{
    (void)context;
    assert_string_equal(identity->issuer, ISSUER);
    fetches++;
    int ends[2];
    if (!can_start) {
        error_set(error, "no process");
        return -1;
    }
    assert_int_equal(pipe(ends), 0);
    file_close(&writer);
    writer = ends[1];
    return ends[0];
}

static void answer(const char *text)
{
    assert_true(file_write(writer, slice_of(text)));
    file_close(&writer);
}

static bool is_reader_gone(void)
{
    return poll(&(struct pollfd){writer, 0, 0}, 1, 0) == 1;
}

static int set_up(void **state)
{
    (void)state;
    old_key = EVP_EC_gen("P-256");
    new_key = EVP_EC_gen("P-256");
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    EVP_PKEY_free(old_key);
    EVP_PKEY_free(new_key);
    oidc_verifier_free(&verifier);
    return 0;
}

static int reset(void **state)
{
    (void)state;
    static char *claims[] = {"sub=job"};
    identities[0] =
        (struct identity_record){{"a", .uid = "1"}, ISSUER, "proxy", .claims = {claims, 1}};
    identity_count = 1;
    fetches = 0;
    can_start = true;
    now_ms = NOW_MS;
    oidc_verifier_free(&verifier);
    verifier = oidc_verifier_new(start_fetch, NULL);
    return !verifier;
}

static enum oidc_outcome present(const char *token)
{
    const struct identity_records all = {.items = identities, .count = identity_count};
    return oidc_verify(verifier, &all, slice_of(token), now_ms, &(struct oidc_verdict){0},
                       &last_error);
}

#define EXPECT(key, id, outcome, fetch_count)                                                  \
    do {                                                                                       \
        assert_int_equal(present(oidc_sign(key, oidc_quoted("{'alg':'ES256','kid':'%s'}", id), \
                                           USUAL_CLAIMS "}")),                                 \
                         outcome);                                                             \
        assert_int_equal(fetches, fetch_count);                                                \
    } while (0)

static void fetch_first_keys(void)
{
    EXPECT(old_key, "old", OIDC_PENDING, 1);
    EXPECT(old_key, "old", OIDC_PENDING, 1);
    answer(oidc_jwks(old_key, "old"));
    EXPECT(old_key, "old", OIDC_TRUSTED, 1);
}

static void only_a_registered_issuer_is_fetched(void **state)
{
    (void)state;
    const char *payload = "{'iss':'https://other.test','aud':'proxy','sub':'job','exp':2e9}";
    assert_int_equal(present(oidc_sign(old_key, "{'alg':'ES256'}", payload)), OIDC_REFUSED);
    assert_int_equal(fetches, 0);
}

static void a_new_key_waits_out_the_pause(void **state)
{
    (void)state;
    fetch_first_keys();
    now_ms += OIDC_FETCH_PAUSE_MS - 1;
    EXPECT(new_key, "new", OIDC_PENDING, 1);
    now_ms++;
    EXPECT(new_key, "old", OIDC_REFUSED, 1);
    EXPECT(new_key, "new", OIDC_PENDING, 2);
    EXPECT(old_key, "old", OIDC_TRUSTED, 2);
    answer(oidc_jwks(new_key, "new"));
    EXPECT(new_key, "new", OIDC_TRUSTED, 2);
}

static void a_flood_of_ids_causes_one_fetch_and_then_no_waiting(void **state)
{
    (void)state;
    for (int i = 0; i < 100; i++)
        EXPECT(new_key, oidc_quoted("%d", i), OIDC_PENDING, 1);
    answer(oidc_jwks(old_key, "old"));
    for (int i = 0; i < 200; i++)
        EXPECT(new_key, oidc_quoted("%d", i), OIDC_REFUSED, 1);
    EXPECT(old_key, "old", OIDC_TRUSTED, 1);
}

static void a_withdrawn_key_ends_with_its_freshness(void **state)
{
    (void)state;
    fetch_first_keys();
    now_ms += OIDC_KEYS_FRESH_MS - 1;
    EXPECT(old_key, "old", OIDC_TRUSTED, 1);
    now_ms++;
    EXPECT(old_key, "old", OIDC_PENDING, 2);
    answer(oidc_jwks(new_key, "new"));
    EXPECT(old_key, "old", OIDC_REFUSED, 2);
}

static void keys_are_as_old_as_their_fetch_and_no_clock_renews_them(void **state)
{
    (void)state;
    EXPECT(old_key, "old", OIDC_PENDING, 1);
    answer(oidc_jwks(old_key, "old"));
    now_ms += OIDC_KEYS_FRESH_MS;
    EXPECT(old_key, "old", OIDC_PENDING, 2);
    answer(oidc_jwks(old_key, "old"));
    EXPECT(old_key, "old", OIDC_TRUSTED, 2);
    now_ms -= OIDC_KEYS_FRESH_MS;
    EXPECT(old_key, "old", OIDC_PENDING, 3);
}

static void an_issuer_that_is_down_is_tolerated_for_a_time(void **state)
{
    (void)state;
    fetch_first_keys();
    now_ms += OIDC_KEYS_FRESH_MS;
    EXPECT(old_key, "old", OIDC_PENDING, 2);
    answer("it is down");
    EXPECT(old_key, "old", OIDC_TRUSTED, 2);
    EXPECT(new_key, "new", OIDC_UNAVAILABLE, 2);
    now_ms += OIDC_RETRY_MS - 1;
    EXPECT(old_key, "old", OIDC_TRUSTED, 2);
    now_ms = NOW_MS + OIDC_KEYS_STALE_MS - 1;
    EXPECT(old_key, "old", OIDC_PENDING, 3);
    answer("it is \x1b[2Jdown");
    EXPECT(old_key, "old", OIDC_TRUSTED, 3);
    now_ms++;
    EXPECT(old_key, "old", OIDC_UNAVAILABLE, 3);
    oidc_expect_error(&last_error, "it is \\x1b[2Jdown");
}

static void every_failure_of_the_process_has_its_cause(void **state)
{
    (void)state;
    const char *const cases[][2] = {{"", "gave no answer"},
                                    {"{\"keys\":[]}", "no key for"},
                                    {"{\"keys\":", "not a JSON object"}};
    for (unsigned i = 0; i < COUNT_OF(cases); i++, now_ms += OIDC_FETCH_PAUSE_MS) {
        EXPECT(old_key, "old", OIDC_PENDING, i + 1);
        answer(cases[i][0]);
        EXPECT(old_key, "old", OIDC_UNAVAILABLE, i + 1);
        oidc_expect_error(&last_error, cases[i][1]);
    }
    EXPECT(old_key, "old", OIDC_PENDING, 4);
    now_ms += OIDC_FETCH_MAX_MS;
    EXPECT(old_key, "old", OIDC_UNAVAILABLE, 4);
    oidc_expect_error(&last_error, "no answer came in 10 s");
    assert_true(is_reader_gone());

    now_ms += OIDC_FETCH_PAUSE_MS;
    can_start = false;
    EXPECT(old_key, "old", OIDC_UNAVAILABLE, 5);
    EXPECT(old_key, "old", OIDC_UNAVAILABLE, 5);
    oidc_expect_error(&last_error, "no process");
}

static void keys_go_with_their_identity(void **state)
{
    (void)state;
    fetch_first_keys();
    identities[0].record.uid[0] = '2';
    EXPECT(old_key, "old", OIDC_PENDING, 2);
    assert_false(is_reader_gone());
    identity_count = 0;
    EXPECT(old_key, "old", OIDC_REFUSED, 2);
    assert_true(is_reader_gone());
}

static void a_later_identity_does_not_win_by_having_its_keys_sooner(void **state)
{
    (void)state;
    identities[1] = identities[0];
    identities[1].record = (struct record){"b", .uid = "2"};
    identities[1].jwks = (char *)oidc_jwks(old_key, "old");
    identity_count = 2;
    EXPECT(old_key, "old", OIDC_PENDING, 1);
    identities[0].audience = "another";
    EXPECT(old_key, "old", OIDC_TRUSTED, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(only_a_registered_issuer_is_fetched, reset),
        cmocka_unit_test_setup(a_new_key_waits_out_the_pause, reset),
        cmocka_unit_test_setup(a_flood_of_ids_causes_one_fetch_and_then_no_waiting, reset),
        cmocka_unit_test_setup(a_withdrawn_key_ends_with_its_freshness, reset),
        cmocka_unit_test_setup(keys_are_as_old_as_their_fetch_and_no_clock_renews_them, reset),
        cmocka_unit_test_setup(an_issuer_that_is_down_is_tolerated_for_a_time, reset),
        cmocka_unit_test_setup(every_failure_of_the_process_has_its_cause, reset),
        cmocka_unit_test_setup(keys_go_with_their_identity, reset),
        cmocka_unit_test_setup(a_later_identity_does_not_win_by_having_its_keys_sooner, reset),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
