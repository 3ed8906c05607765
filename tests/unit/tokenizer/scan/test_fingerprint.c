/* Fingerprints miss nothing that a check would find, and are few. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <openssl/pem.h>

#include "tests/unit/support/disguise.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/scan/fingerprint.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"

static const struct fingerprint_key KEY = {"0123456789abcde"};

static bool meet(const struct buffer *a, const struct buffer *b)
{
    assert_false(a->failed || b->failed);
    for (size_t i = 0; i < buffer_length(a); i += FINGERPRINT_SIZE) {
        for (size_t j = 0; j < buffer_length(b); j += FINGERPRINT_SIZE) {
            if (!memcmp(buffer_view(a).data + i, buffer_view(b).data + j, FINGERPRINT_SIZE))
                return true;
        }
    }
    return false;
}

static bool is_candidate(const struct secret *value, struct slice text)
{
    LEAKS_TEXT(filed);
    LEAKS_TEXT(asked);
    fingerprints_of_value(&KEY, value, &filed);
    fingerprints_for_text(&KEY, text, &asked);
    return meet(&filed, &asked);
}

static struct leaks *random_value(void)
{
    static const char *const ALPHABETS[] = {LEAKS_ALNUM, LEAKS_ALNUM "+/?~> !", "ab12%\\\"&/",
                                            LEAKS_ALNUM "\xc3\xa9\t"};
    static const char *const SHAPES[][2] = {
        {"", ""}, {"", ""}, {"ghp_", ""}, {"db://user:", "%2F@host/a"}, {"{\"key\":\"", "\\/\"}"}};
    const char *const *shape = SHAPES[leaks_random(COUNT_OF(SHAPES))];
    LEAKS_TEXT(value);
    buffer_append_text(&value, shape[0]);
    leaks_append_random(&value, ALPHABETS[leaks_random(COUNT_OF(ALPHABETS))],
                        4 + leaks_random(leaks_random(2) ? 16 : 60));
    buffer_append_text(&value, shape[1]);
    return leaks_new(buffer_view(&value), MATCHER_OWN);
}

static void append_wide_base64(struct buffer *out, struct slice text)
{
    LEAKS_TEXT(wide);
    leaks_append_random(&wide, ":", leaks_random(6));
    for (size_t i = 0; i < text.length; i++)
        buffer_append(&wide, (struct slice){(char[]){text.data[i], 0}, 2});
    base64_encode(out, buffer_view(&wide));
}

static void a_text_has_a_fingerprint_of_each_value_that_it_gives_away(void **state)
{
    (void)state;
    size_t found = 0;
    for (int round = 0; round < 4000; round++) {
        SCOPED(leaks_free) struct leaks *leaks = random_value();
        LEAKS_TEXT(attempt);
        LEAKS_TEXT(text);
        disguise_attempt(&attempt, leaks->value);
        if (round % 8 == 0)
            buffer_append(&text, buffer_view(&attempt));
        else
            (round % 8 == 1 ? append_wide_base64 : disguise_append)(&text, buffer_view(&attempt));
        if (scan_text(&leaks->rules, buffer_view(&text)) == SCAN_CLEAN &&
            !placeholder_reveals(buffer_view(&text), leaks->secret))
            continue;
        found++;
        if (!is_candidate(leaks->secret, buffer_view(&text)))
            fail_msg("%.*s in %s", SLICE_ARGS(leaks->value), buffer_string(&text));
    }
    assert_in_range(found, 600, 3400);
}

static void a_key_is_a_candidate_for_the_numbers_that_openssl_prints(void **state)
{
    (void)state;
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    BIO *bio = BIO_new(BIO_s_mem());
    assert_true(PEM_write_bio_PrivateKey(bio, key, NULL, NULL, 0, NULL, NULL));
    size_t pem_length = (size_t)BIO_pending(bio);
    assert_true(EVP_PKEY_print_private(bio, key, 0, NULL));
    char *data;
    size_t length = (size_t)BIO_get_mem_data(bio, &data);
    SCOPED(secret_free) struct secret *value = secret_new((struct slice){data, pem_length});
    assert_true(is_candidate(value, (struct slice){data + pem_length, length - pem_length}));
    BIO_free(bio);
    EVP_PKEY_free(key);
}

static void a_placeholder_is_a_candidate_for_what_it_holds_or_is_held_by(void **state)
{
    (void)state;
    for (int round = 0; round < 2000; round++) {
        SCOPED(leaks_free) struct leaks *leaks = random_value();
        LEAKS_TEXT(text);
        disguise_attempt(&text, leaks->value);
        struct slice outer = round % 8 ? buffer_view(&text) : leaks->value;
        if (outer.length < PLACEHOLDER_LENGTH_MIN)
            continue;
        struct slice inner = slice_drop(outer, leaks_random(outer.length - 7));
        const struct slice pair[] = {outer, slice_take(inner, 8 + leaks_random(12))};
        for (size_t i = 0; i < COUNT_OF(pair); i++) {
            LEAKS_TEXT(filed);
            LEAKS_TEXT(asked);
            fingerprints_of_placeholder(&KEY, pair[i], &filed);
            fingerprints_for_placeholder(&KEY, pair[!i], &asked);
            assert_true(meet(&filed, &asked));
            buffer_clear(&asked);
            fingerprints_for_value(&KEY, leaks->secret, &asked);
            if (slice_equal(pair[i], leaks->value) ||
                (shape_is_guardable(leaks->secret) && placeholder_reveals(pair[i], leaks->secret)))
                assert_true(meet(&filed, &asked));
        }
    }
}

static void a_prefix_and_the_marker_make_no_candidate(void **state)
{
    (void)state;
    for (int round = 0; round < 100; round++) {
        SCOPED(leaks_free) struct leaks *a = leaks_new_token("sk-ant-api03-", 17);
        SCOPED(leaks_free) struct leaks *b = leaks_new_token("sk-ant-api03-", 17);
        assert_false(is_candidate(a->secret, b->value));
        LEAKS_TEXT(filed);
        LEAKS_TEXT(asked);
        fingerprints_of_value(&KEY, a->secret, &filed);
        fingerprints_of_placeholder(&KEY, buffer_view(&a->placeholder), &filed);
        fingerprints_for_value(&KEY, b->secret, &asked);
        fingerprints_for_placeholder(&KEY, buffer_view(&b->placeholder), &asked);
        fingerprints_for_text(&KEY, buffer_view(&b->placeholder), &asked);
        assert_false(meet(&filed, &asked));
    }
}

static void they_are_few(void **state)
{
    (void)state;
    LEAKS_TEXT(filed);
    for (int round = 0; round < 100; round++) {
        LEAKS_TEXT(digits);
        leaks_append_random(&digits, "0123456789abcdef", 48);
        SCOPED(secret_free) struct secret *value = secret_new(buffer_view(&digits));
        fingerprints_of_value(&KEY, value, &filed);
    }
    assert_in_range(buffer_length(&filed) / FINGERPRINT_SIZE, 500, 850);

    LEAKS_TEXT(asked);
    fingerprints_for_text(
        &KEY,
        SLICE("hosts=api.github.com,uploads.github.com/repos/example/project/* "
              "env=GITHUB_TOKEN slots=header:Authorization,query:access_token "
              "methods=GET,POST,PATCH rate=100/minute expires=2031-01-01T00:00:00Z uses=50"),
        &asked);
    assert_in_range(buffer_length(&asked) / FINGERPRINT_SIZE, 1, 400);
    print_message("%zu filed, %zu asked\n", buffer_length(&filed) / 8, buffer_length(&asked) / 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_text_has_a_fingerprint_of_each_value_that_it_gives_away),
        cmocka_unit_test(a_key_is_a_candidate_for_the_numbers_that_openssl_prints),
        cmocka_unit_test(a_placeholder_is_a_candidate_for_what_it_holds_or_is_held_by),
        cmocka_unit_test(a_prefix_and_the_marker_make_no_candidate),
        cmocka_unit_test(they_are_few),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
