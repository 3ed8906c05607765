#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>
#include <openssl/pem.h>

#include "tests/unit/support/leaks.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/shape/shape.h"

static enum scan_result scan_string(struct leaks *leaks, const char *before, struct slice middle,
                                    const char *after)
{
    LEAKS_TEXT(text);
    buffer_printf(&text, "%s%.*s%s", before, SLICE_ARGS(middle), after);
    buffer_clear(&leaks->findings);
    return scan_text(&leaks->rules, buffer_view(&text));
}

static void assert_masked(struct leaks *leaks, struct buffer *text, const char *expected)
{
    assert_int_equal(scan_mask(&leaks->rules, buffer_bytes(text), buffer_length(text)),
                     SCAN_SECRET);
    leaks_assert_equal(buffer_view(text), slice_of(expected));
    buffer_clear(text);
}

static void the_longest_prefix_is_public(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *guardable = leaks_new_token("sk-ant-api03-", 16);
    SCOPED(leaks_free) struct leaks *too_short = leaks_new_token("ghp_", 15);
    SCOPED(leaks_free) struct leaks *bare = leaks_new_token("0", 15);
    leaks_assert_equal(shape_prefix(guardable->secret), SLICE("sk-ant-api03-"));
    leaks_assert_equal(shape_prefix(bare->secret), SLICE(""));
    assert_true(shape_is_guardable(guardable->secret));
    assert_true(shape_is_guardable(bare->secret));
    assert_false(shape_is_guardable(too_short->secret));
}

static void public_parts_are_no_finding(void **state)
{
    (void)state;
    static const char *const SHAPES[][2] = {
        {"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0NTY3ODkwIn0.", ""},
        {"postgres://application_user:", "@database.example.com:5432/production"},
        {"https://hooks.example.com/services/T0000000000/B0000000000/", ""},
        {"{\"client_id\": \"1234567890-apps.example.com\",\n \"client_secret\": \"", "\"}"},
        {"https://api.example.com/v1/models:generateContent?alt=sse&key=", "&v=2"},
        {"https://api.example.com?application_key=", ""},
        {"https://hooks.example.com/hook/", "?wait=true&thread_name=deployments"},
        {"xapp-1-A0123456789-1234567890123-", ""},
        {"xoxb-1234567890123-1234567890123-", ""},
    };
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        LEAKS_TEXT(random);
        LEAKS_TEXT(value);
        leaks_append_random(&random, LEAKS_ALNUM, 30);
        buffer_printf(&value, "%s%s%s", SHAPES[i][0], buffer_string(&random), SHAPES[i][1]);
        SCOPED(leaks_free) struct leaks *leaks = leaks_new(buffer_view(&value), MATCHER_SHARED);
        assert_int_equal(scan_string(leaks, SHAPES[i][0], SLICE("other"), SHAPES[i][1]),
                         SCAN_CLEAN);
        assert_int_equal(scan_string(leaks, "", buffer_view(&random), ""), SCAN_SECRET);
    }
}

static void count_block(void *context, const struct shape_block *block)
{
    *(size_t *)context += block->text.length;
}

/* An origin chooses a captured token, so no value may have its bytes indexed again and again. */
static void a_value_of_nested_settings_is_read_once(void **state)
{
    (void)state;
    static const char *const UNITS[] = {"password=", "/password=", "a=", "key=a;", "@"};
    for (size_t i = 0; i < COUNT_OF(UNITS); i++) {
        LEAKS_TEXT(value);
        buffer_append_text(&value, "jdbc:a://b/");
        while (buffer_length(&value) < 2000)
            buffer_append_text(&value, UNITS[i]);
        size_t indexed = 0;
        shape_read(buffer_view(&value), count_block, &indexed);
        assert_in_range(indexed, 1, 2 * buffer_length(&value));
    }
}

static void append_pem(struct buffer *out, EVP_PKEY *key, bool is_private, bool traditional)
{
    BIO *bio = BIO_new(BIO_s_mem());
    if (!is_private)
        assert_true(PEM_write_bio_PUBKEY(bio, key));
    else if (traditional)
        assert_true(PEM_write_bio_PrivateKey_traditional(bio, key, NULL, NULL, 0, NULL, NULL));
    else
        assert_true(PEM_write_bio_PrivateKey(bio, key, NULL, NULL, 0, NULL, NULL));
    char *data;
    size_t length = (size_t)BIO_get_mem_data(bio, &data);
    buffer_append(out, (struct slice){data, length});
    BIO_free(bio);
}

static EVP_PKEY *make_key(size_t kind)
{
    if (kind == 0)
        return EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    return kind <= 2 ? EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256")
                     : EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)1024);
}

/* The public key in base64, at each alignment, and another key in the same form. */
static void append_public_material(struct buffer *out, EVP_PKEY *key, size_t kind)
{
    unsigned char *der = NULL;
    size_t length = (size_t)i2d_PUBKEY(key, &der);
    for (size_t shift = 0; shift < 3; shift++)
        base64_encode(out, slice_drop((struct slice){(char *)der, length}, shift));
    OPENSSL_free(der);
    append_pem(out, key, false, false);
    EVP_PKEY *other = make_key(kind);
    append_pem(out, other, true, kind && kind % 2 == 0);
    EVP_PKEY_free(other);
}

static void only_the_private_numbers_of_a_pem_key_count(void **state)
{
    (void)state;
    for (size_t kind = 0; kind < 5; kind++) {
        LEAKS_TEXT(pem);
        LEAKS_TEXT(json);
        LEAKS_TEXT(harmless);
        EVP_PKEY *key = make_key(kind);
        append_pem(&pem, key, true, kind && kind % 2 == 0);
        append_public_material(&harmless, key, kind);
        EVP_PKEY_free(key);
        buffer_append_text(&json, "{\"type\": \"service_account\", \"private_key\": ");
        json_append_string(&json, buffer_view(&pem));
        buffer_append_text(&json, "}");

        const struct slice files[] = {buffer_view(&pem), buffer_view(&json)};
        for (size_t i = 0; i < COUNT_OF(files); i++) {
            SCOPED(leaks_free) struct leaks *leaks = leaks_new(files[i], MATCHER_SHARED);
            assert_int_equal(scan_text(&leaks->rules, buffer_view(&harmless)), SCAN_CLEAN);
            assert_int_equal(scan_text(&leaks->rules, files[0]), SCAN_SECRET);
            assert_int_equal(scan_text(&leaks->rules, files[1]), SCAN_SECRET);
        }
    }
}

static void append_ssh_string(struct buffer *out, struct slice string)
{
    buffer_append(out, SLICE("\0\0\0"));
    buffer_append_byte(out, (char)string.length);
    buffer_append(out, string);
}

static void only_the_seed_of_an_ssh_key_counts(void **state)
{
    (void)state;
    LEAKS_TEXT(pair);
    LEAKS_TEXT(inner);
    LEAKS_TEXT(key);
    LEAKS_TEXT(file);
    leaks_append_random(&pair, NULL, 64);
    buffer_append_text(&inner, "checkchk");
    append_ssh_string(&inner, SLICE("ssh-ed25519"));
    append_ssh_string(&inner, slice_drop(buffer_view(&pair), 32));
    append_ssh_string(&inner, buffer_view(&pair));
    buffer_append(&key, SLICE("openssh-key-v1\0\0\0\0\4none\0\0\0\4none\0\0\0\0\0\0\0\1"));
    append_ssh_string(&key, slice_drop(buffer_view(&pair), 32));
    append_ssh_string(&key, buffer_view(&inner));
    buffer_append_text(&file, "-----BEGIN OPENSSH PRIVATE KEY-----\r\n");
    base64_encode(&file, buffer_view(&key));
    buffer_append_text(&file, "\r\n-----END OPENSSH PRIVATE KEY-----\r\n");
    SCOPED(leaks_free) struct leaks *leaks = leaks_new(buffer_view(&file), MATCHER_SHARED);
    assert_int_equal(scan_text(&leaks->rules, buffer_view(&file)), SCAN_SECRET);

    memset(buffer_bytes(&key) + buffer_length(&key) - 64, 0, 32);
    buffer_clear(&file);
    base64_encode(&file, buffer_view(&key));
    assert_int_equal(scan_text(&leaks->rules, buffer_view(&file)), SCAN_CLEAN);
}

static void append_der(struct buffer *out, char tag, struct slice content)
{
    buffer_append_byte(out, tag);
    if (content.length > UINT8_MAX)
        buffer_append(out, (struct slice){(char[]){'\x82', (char)(content.length >> 8)}, 2});
    else if (content.length > INT8_MAX)
        buffer_append_byte(out, '\x81');
    buffer_append_byte(out, (char)content.length);
    buffer_append(out, content);
}

/* Six numbers of this length, as PKCS #1 or PuTTY lists them, and the file that holds those. */
static void make_rsa_file(bool is_putty, size_t length, struct buffer *numbers, struct buffer *file)
{
    for (size_t i = 0; i < 6; i++) {
        LEAKS_TEXT(number);
        buffer_append(&number, SLICE("\0\xc5"));
        leaks_append_random(&number, NULL, length - 1);
        if (is_putty)
            append_ssh_string(numbers, buffer_view(&number));
        else
            append_der(numbers, '\2', buffer_view(&number));
    }
    if (is_putty) {
        buffer_append_text(file, "PuTTY-User-Key-File-3:\nEncryption: none\nPrivate-Lines: 1\n");
        base64_encode(file, buffer_view(numbers));
        return;
    }
    LEAKS_TEXT(fields);
    buffer_append(&fields, SLICE("\2\1\0\2\1\x21\2\1\3"));
    buffer_append(&fields, buffer_view(numbers));
    append_der(file, '\x30', buffer_view(&fields));
}

/* A number is a byte shorter in one key of 256, and a line may begin anywhere in it. */
static void a_line_of_a_key_is_masked_whatever_the_lengths_of_its_numbers(void **state)
{
    (void)state;
    const size_t line_bytes = 48;
    for (size_t i = 0; i < (size_t)2 * SHAPE_PRIVATE_MIN; i++) {
        LEAKS_TEXT(numbers);
        LEAKS_TEXT(file);
        make_rsa_file(i % 2, 128 - i / 2, &numbers, &file);
        SCOPED(leaks_free) struct leaks *leaks = leaks_new(buffer_view(&file), MATCHER_SHARED);
        /* The first number's tag and length are public. */
        struct slice rest = slice_drop(buffer_view(&numbers), 5);
        for (; rest.length >= SHAPE_PRIVATE_MIN; rest = slice_drop(rest, 1)) {
            LEAKS_TEXT(line);
            base64_encode(&line, slice_take(rest, line_bytes));
            assert_int_equal(scan_mask(&leaks->rules, buffer_bytes(&line), buffer_length(&line)),
                             SCAN_SECRET);
            assert_int_equal(strspn(buffer_string(&line), "QX="), buffer_length(&line));
        }
    }
}

static void only_whole_fixed_blocks_match(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 52);
    struct slice private = slice_drop(leaks->value, 4);
    for (size_t start = 0; start < private.length; start++) {
        for (size_t end = start; end <= private.length; end++) {
            bool holds_block = (start == 0 && end >= 16) || (start <= 16 && end >= 36) ||
                               (start <= 36 && end == 52);
            assert_int_equal(
                scan_string(leaks, "(", slice_drop(slice_take(private, end), start), ")"),
                holds_block ? SCAN_SECRET : SCAN_CLEAN);
        }
    }
}

static void findings_name_kind_and_encoding(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 20);
    assert_int_equal(scan_string(leaks, "a\\n", buffer_view(&leaks->placeholder), ""), SCAN_CLEAN);
    assert_string_equal(buffer_string(&leaks->findings), "placeholder:plain ");
    assert_int_equal(scan_string(leaks, "ghp_coatcheck", SLICE("00000000000"), ""), SCAN_CLEAN);
    assert_string_equal(buffer_string(&leaks->findings), "");
    assert_int_equal(scan_string(leaks, "a\\n", leaks->value, "%20"), SCAN_SECRET);
    assert_string_equal(buffer_string(&leaks->findings), "secret:plain ");

    LEAKS_TEXT(text);
    for (size_t i = 0; i < leaks->value.length; i++)
        buffer_printf(&text, "%%%02X", leaks->value.data[i]);
    assert_int_equal(scan_string(leaks, "", buffer_view(&text), ""), SCAN_SECRET);
    assert_string_equal(buffer_string(&leaks->findings), "secret:percent ");
    buffer_clear(&text);
    base64_encode(&text, leaks->value);
    assert_int_equal(scan_string(leaks, "", buffer_view(&text), ""), SCAN_SECRET);
    assert_string_equal(buffer_string(&leaks->findings), "secret:base64 ");
}

static void a_short_value_is_found_only_in_its_own_traffic(void **state)
{
    (void)state;
    for (size_t length = SECRET_LENGTH_MIN; length < SHAPE_PRIVATE_MIN; length++) {
        LEAKS_TEXT(value);
        leaks_append_random(&value, LEAKS_ALNUM, length);
        SCOPED(leaks_free) struct leaks *shared = leaks_new(buffer_view(&value), MATCHER_SHARED);
        SCOPED(leaks_free) struct leaks *own = leaks_new(buffer_view(&value), MATCHER_OWN);
        assert_int_equal(scan_string(shared, "", own->value, ""), SCAN_CLEAN);
        assert_int_equal(scan_string(own, "", own->value, ""), SCAN_SECRET);
        assert_int_equal(scan_string(own, "", slice_drop(own->value, 1), ""), SCAN_CLEAN);
        for (int user = 0; user < 3; user++) {
            LEAKS_TEXT(pair);
            LEAKS_TEXT(basic);
            buffer_printf(&pair, "%.*s:%s", user, "me", buffer_string(&value));
            base64_encode(&basic, buffer_view(&pair));
            assert_int_equal(scan_string(own, "Basic ", buffer_view(&basic), ""), SCAN_SECRET);
        }
    }
}

static void a_form_may_spell_a_space_as_a_plus(void **state)
{
    (void)state;
    LEAKS_TEXT(value);
    leaks_append_random(&value, LEAKS_ALNUM, 16);
    buffer_append_text(&value, " a+b");
    SCOPED(leaks_free) struct leaks *leaks = leaks_new(buffer_view(&value), MATCHER_SHARED);
    assert_int_equal(scan_string(leaks, "k=", slice_take(leaks->value, 16), "+a%2Bb"), SCAN_SECRET);
}

static void a_whole_secret_becomes_its_placeholder(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 36);
    LEAKS_TEXT(text);
    LEAKS_TEXT(expected);
    buffer_printf(&text, "a\\n%.*sb", SLICE_ARGS(leaks->value));
    buffer_printf(&expected, "a\\n%.*sb", SLICE_ARGS(buffer_view(&leaks->placeholder)));
    assert_masked(leaks, &text, buffer_string(&expected));
}

static void a_partial_mask_covers_the_extent_and_keeps_json_valid(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 32);
    const char *first = leaks->value.data + 4;
    const char *second = first + 16;
    LEAKS_TEXT(text);
    buffer_printf(&text, "kept ghp_%.16s0123 56789abcdefkept", first);
    assert_masked(leaks, &text, "kept ghp_XXXXXXXXXXXXXXXXXXXX XXXXXXXXXXXkept");
    buffer_printf(&text, "{\"n\":1,\"k\":\"a\\nb\\u0041%.16s\"}", second);
    assert_masked(leaks, &text, "{\"n\":1,\"k\":\"X\\nXXXXXXXXXXXXXXXXXXXXXXX\"}");
    buffer_printf(&text, "[\"%.16s\",true]", first);
    assert_masked(leaks, &text, "[\"XXXXXXXXXXXXXXXX\",true]");
}

static void a_mask_keeps_base64_valid(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 18);
    LEAKS_TEXT(pair);
    LEAKS_TEXT(text);
    buffer_printf(&pair, "user1:%.*s", SLICE_ARGS(leaks->value));
    base64_encode(&text, buffer_view(&pair));
    assert_masked(leaks, &text, "dXNlcjE6Z2hwXQQQQQQQQQQQQQQQQQQQQQQQQQ==");
}

static void a_placeholder_never_cuts_an_escape(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("t", 19);
    LEAKS_TEXT(text);
    buffer_printf(&text, "\"\\%.*s\"", SLICE_ARGS(leaks->value));
    assert_masked(leaks, &text, "\"XXXXXXXXXXXXXXXXXXXXX\"");
}

static void a_masked_json_file_is_still_json(void **state)
{
    (void)state;
    LEAKS_TEXT(file);
    buffer_append_text(&file, "{\"n\": 1, \"a\\\"\": [true], \"key\": \"");
    leaks_append_random(&file, LEAKS_ALNUM, 16);
    buffer_append_text(&file, "\"}");
    SCOPED(leaks_free) struct leaks *leaks = leaks_new(buffer_view(&file), MATCHER_SHARED);
    assert_masked(leaks, &file, "{\"X\": 1, \"XXX\": [true], \"XXX\": \"XXXXXXXXXXXXXXXX\"}");
}

static void a_secret_with_an_escape_may_gain_another(void **state)
{
    (void)state;
    static const char *const CASES[][3] = {
        {"%41/", "%41\\/", "secret:json "},
        {"%41\"", "%41\\\"", "secret:json "},
        {"&lt;/", "&lt;\\/", "secret:json "},
        {"\\n/", "%5Cn%2F", "secret:percent "},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        LEAKS_TEXT(value);
        leaks_append_random(&value, LEAKS_ALNUM, 14);
        buffer_append_text(&value, CASES[i][0]);
        SCOPED(leaks_free) struct leaks *leaks = leaks_new(buffer_view(&value), MATCHER_SHARED);
        assert_int_equal(scan_string(leaks, "", slice_take(leaks->value, 14), CASES[i][1]),
                         SCAN_SECRET);
        assert_string_equal(buffer_string(&leaks->findings), CASES[i][2]);
    }
}

static void a_url_in_base64_hides_no_password(void **state)
{
    (void)state;
    LEAKS_TEXT(value);
    LEAKS_TEXT(url);
    LEAKS_TEXT(text);
    leaks_append_random(&value, LEAKS_ALNUM, 14);
    buffer_printf(&url, "db://me:%s%%40%%2F@host", buffer_string(&value));
    buffer_append_text(&value, "@/");
    base64_encode(&text, buffer_view(&url));
    SCOPED(leaks_free) struct leaks *leaks = leaks_new(buffer_view(&value), MATCHER_SHARED);
    assert_int_equal(scan_text(&leaks->rules, buffer_view(&text)), SCAN_SECRET);
}

/* The first pass has code for whole strides and for the rest, and must agree with the index. */
static void any_byte_may_be_in_a_secret_at_any_offset(void **state)
{
    (void)state;
    for (int byte = 1; byte <= UINT8_MAX; byte++) {
        LEAKS_TEXT(value);
        leaks_append_random(&value, LEAKS_ALNUM, 16);
        buffer_bytes(&value)[8] = (char)byte;
        SCOPED(leaks_free) struct leaks *leaks = leaks_new(buffer_view(&value), MATCHER_SHARED);
        for (size_t offset = 0; offset < 2060; offset += offset == 140 ? 1880 : 1) {
            LEAKS_TEXT(text);
            leaks_append_random(&text, ",", offset);
            buffer_append(&text, leaks->value);
            leaks_append_random(&text, ",", leaks_random(2) * leaks_random(70));
            assert_int_equal(scan_text(&leaks->rules, buffer_view(&text)), SCAN_SECRET);
        }
    }
}

static void a_host_name_hides_nothing_by_case_or_labels(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 20);
    LEAKS_TEXT(host);
    for (size_t i = 4; i < leaks->value.length; i++)
        buffer_printf(&host, "%c%s", leaks->value.data[i] | 0x20, i % 7 ? "" : ".");
    assert_int_equal(scan_host(&leaks->rules, buffer_view(&host)), SCAN_SECRET);
    assert_int_equal(scan_host(&leaks->rules, slice_drop(buffer_view(&host), 1)), SCAN_CLEAN);
    assert_int_equal(scan_text(&leaks->rules, buffer_view(&host)), SCAN_CLEAN);
}

static void count_finding(void *context, const struct finding *finding)
{
    (void)finding;
    ++*(size_t *)context;
}

static void each_of_many_secrets_is_found(void **state)
{
    (void)state;
    enum {
        COUNT = 2000,
        LENGTH = 20
    };
    static struct secret *secrets[COUNT];
    static struct matcher_entry entries[COUNT];
    LEAKS_TEXT(values);
    leaks_append_random(&values, "0123456789abcdef", (size_t)COUNT * LENGTH);
    for (size_t i = 0; i < COUNT; i++) {
        secrets[i] = secret_new(slice_take(slice_drop(buffer_view(&values), i * LENGTH), LENGTH));
        entries[i] = (struct matcher_entry){.name = "KEY", .value = secrets[i]};
    }
    SCOPED(matcher_free) struct matcher *matcher = matcher_new(entries, COUNT, MATCHER_SHARED);
    size_t found = 0;
    struct scan_rules rules = {.shared = matcher, .sink = {count_finding, &found}};
    assert_int_equal(scan_text(&rules, buffer_view(&values)), SCAN_SECRET);
    assert_int_equal(found, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        secret_free(&secrets[i]);
}

static void masked_base64_with_escapes_keeps_its_decoded_length(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"%2F", "%51"},         {"%252f", "%2551"}, {"\\u002F", "\\u0051"},
        {"\\\\x2f", "\\\\x51"}, {"\\/", "\\/"},     {"&#47;", "&#47;"},
    };
    LEAKS_TEXT(value);
    leaks_append_random(&value, LEAKS_ALNUM, 11);
    buffer_append_byte(&value, '?');
    leaks_append_random(&value, LEAKS_ALNUM, 6);
    SCOPED(leaks_free) struct leaks *leaks = leaks_new(buffer_view(&value), MATCHER_SHARED);
    LEAKS_TEXT(encoded);
    base64_encode(&encoded, leaks->value);
    const char *digits = buffer_string(&encoded);
    assert_int_equal(digits[15], '/');
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        LEAKS_TEXT(text);
        LEAKS_TEXT(expected);
        buffer_printf(&text, "%.15s%s%s", digits, CASES[i][0], digits + 16);
        buffer_printf(&expected, "QQQQQQQQQQQQQQQ%sQQQQQQQQ", CASES[i][1]);
        assert_masked(leaks, &text, buffer_string(&expected));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_longest_prefix_is_public),
        cmocka_unit_test(public_parts_are_no_finding),
        cmocka_unit_test(a_value_of_nested_settings_is_read_once),
        cmocka_unit_test(only_the_private_numbers_of_a_pem_key_count),
        cmocka_unit_test(only_the_seed_of_an_ssh_key_counts),
        cmocka_unit_test(a_line_of_a_key_is_masked_whatever_the_lengths_of_its_numbers),
        cmocka_unit_test(only_whole_fixed_blocks_match),
        cmocka_unit_test(findings_name_kind_and_encoding),
        cmocka_unit_test(a_short_value_is_found_only_in_its_own_traffic),
        cmocka_unit_test(a_form_may_spell_a_space_as_a_plus),
        cmocka_unit_test(a_whole_secret_becomes_its_placeholder),
        cmocka_unit_test(a_partial_mask_covers_the_extent_and_keeps_json_valid),
        cmocka_unit_test(a_mask_keeps_base64_valid),
        cmocka_unit_test(a_placeholder_never_cuts_an_escape),
        cmocka_unit_test(a_masked_json_file_is_still_json),
        cmocka_unit_test(a_secret_with_an_escape_may_gain_another),
        cmocka_unit_test(a_url_in_base64_hides_no_password),
        cmocka_unit_test(any_byte_may_be_in_a_secret_at_any_offset),
        cmocka_unit_test(a_host_name_hides_nothing_by_case_or_labels),
        cmocka_unit_test(each_of_many_secrets_is_found),
        cmocka_unit_test(masked_base64_with_escapes_keeps_its_decoded_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
