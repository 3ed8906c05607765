#include <openssl/evp.h>
#include <openssl/rand.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/encrypt.h"
#include "tokenizer/secret_private.h"

enum {
    TEXT_MAX = 64 * 1024,
    VALUE_SIZE = 40
};

#define BINDING SLICE("secret:A")

struct fixture {
    struct buffer key_text, sealed;
    struct master_key *key;
    char value[VALUE_SIZE];
};

static void seal(const struct master_key *key, struct slice bytes, struct buffer *sealed)
{
    SCOPED(secret_free) struct secret *value = secret_new(bytes);
    assert_true(seal_secret(key, BINDING, value, sealed));
}

static int set_up(void **state)
{
    static struct fixture f;
    f = (struct fixture){.key_text = BUFFER_UP_TO(TEXT_MAX), .sealed = BUFFER_UP_TO(TEXT_MAX)};
    assert_true(master_key_generate(&f.key_text));
    f.key = master_key_parse(buffer_view(&f.key_text));
    assert_int_equal(RAND_bytes((unsigned char *)f.value, sizeof f.value), 1);
    seal(f.key, (struct slice){f.value, sizeof f.value}, &f.sealed);
    *state = &f;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *f = *state;
    master_key_free(&f->key);
    buffer_release(&f->key_text);
    buffer_release(&f->sealed);
    return 0;
}

static bool opens(const struct master_key *key, struct slice binding, struct slice sealed)
{
    SCOPED(secret_free) struct secret *value = seal_open(key, binding, sealed);
    return value != NULL;
}

static void values_of_every_size_come_back(void **state)
{
    const struct fixture *f = *state;
    static char bytes[SECRET_LENGTH_MAX];
    assert_int_equal(RAND_bytes((unsigned char *)bytes, sizeof bytes), 1);
    const size_t sizes[] = {0, 1, 15, 16, 17, 1000, sizeof bytes};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        SCOPED(buffer_release) struct buffer sealed = BUFFER_UP_TO(TEXT_MAX);
        seal(f->key, (struct slice){bytes, sizes[i]}, &sealed);
        SCOPED(secret_free) struct secret *value = seal_open(f->key, BINDING, buffer_view(&sealed));
        assert_non_null(value);
        assert_true(slice_equal(secret_expose(value), (struct slice){bytes, sizes[i]}));
    }
}

static void a_value_never_seals_the_same_twice(void **state)
{
    const struct fixture *f = *state;
    SCOPED(buffer_release) struct buffer again = BUFFER_UP_TO(TEXT_MAX);
    seal(f->key, (struct slice){f->value, sizeof f->value}, &again);
    assert_false(slice_equal(buffer_view(&again), buffer_view(&f->sealed)));
}

static void another_key_or_binding_opens_nothing(void **state)
{
    const struct fixture *f = *state;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(TEXT_MAX);
    assert_true(master_key_generate(&text));
    SCOPED(master_key_free) struct master_key *other = master_key_parse(buffer_view(&text));
    assert_true(opens(f->key, BINDING, buffer_view(&f->sealed)));
    assert_false(opens(other, BINDING, buffer_view(&f->sealed)));
    assert_false(opens(f->key, SLICE("secret:B"), buffer_view(&f->sealed)));
    assert_false(opens(f->key, SLICE(""), buffer_view(&f->sealed)));
}

static bool raw_opens(const struct master_key *key, struct slice raw)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(TEXT_MAX);
    base64_encode(&text, raw);
    return opens(key, BINDING, buffer_view(&text));
}

static void any_changed_or_missing_byte_is_noticed(void **state)
{
    const struct fixture *f = *state;
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(TEXT_MAX);
    assert_true(base64_decode(&raw, buffer_view(&f->sealed)));
    for (size_t i = 0; i < buffer_length(&raw); i++) {
        assert_false(raw_opens(f->key, slice_take(buffer_view(&raw), i)));
        buffer_bytes(&raw)[i] ^= 1;
        assert_false(raw_opens(f->key, buffer_view(&raw)));
        buffer_bytes(&raw)[i] ^= 1;
    }
    assert_true(raw_opens(f->key, buffer_view(&raw)));
    assert_false(opens(f->key, BINDING, SLICE("not base64!")));
}

/* Stores that exist rely on this layout: mark, the binding's digest, nonce, ciphertext, tag. */
static void the_format_is_plain_aes_256_gcm(void **state)
{
    const struct fixture *f = *state;
    unsigned char key[32];
    assert_true(hex_decode(key, sizeof key, slice_take(buffer_view(&f->key_text), 64)));
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(TEXT_MAX);
    assert_true(slice_starts_with(buffer_view(&f->sealed), SLICE("Sealed02")));
    assert_true(base64_decode(&raw, buffer_view(&f->sealed)));
    assert_int_equal(buffer_length(&raw), 6 + 32 + 12 + VALUE_SIZE + 16);

    unsigned char *bytes = (unsigned char *)buffer_bytes(&raw);
    unsigned char plain[VALUE_SIZE];
    assert_true(EVP_Digest("secret:A", 8, plain, NULL, EVP_sha256(), NULL));
    assert_memory_equal(bytes + 6, plain, 32);
    int size = 0;
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    assert_true(EVP_DecryptInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, bytes + 38));
    assert_true(EVP_DecryptUpdate(cipher, NULL, &size, bytes, 38));
    assert_true(EVP_DecryptUpdate(cipher, plain, &size, bytes + 50, VALUE_SIZE));
    assert_true(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, 16, bytes + 50 + VALUE_SIZE));
    assert_int_equal(EVP_DecryptFinal_ex(cipher, plain, &size), 1);
    EVP_CIPHER_CTX_free(cipher);
    assert_memory_equal(plain, f->value, VALUE_SIZE);
}

static void seal_in_first_layout(const struct fixture *f, struct buffer *sealed)
{
    unsigned char key[32];
    assert_true(hex_decode(key, sizeof key, slice_take(buffer_view(&f->key_text), 64)));
    unsigned char raw[1 + 12 + VALUE_SIZE + 16] = {1};
    int size = 0;
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    assert_true(EVP_EncryptInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, raw + 1));
    assert_true(EVP_EncryptUpdate(cipher, NULL, &size, (const unsigned char *)"\1secret:A", 9));
    assert_true(
        EVP_EncryptUpdate(cipher, raw + 13, &size, (const unsigned char *)f->value, VALUE_SIZE));
    assert_true(EVP_EncryptFinal_ex(cipher, raw, &size));
    assert_true(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, 16, raw + 13 + VALUE_SIZE));
    EVP_CIPHER_CTX_free(cipher);
    base64_encode(sealed, (struct slice){(const char *)raw, sizeof raw});
}

static void renewal_finds_values_of_both_layouts_and_leaves_the_rest(void **state)
{
    const struct fixture *f = *state;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(TEXT_MAX);
    assert_true(master_key_generate(&text));
    SCOPED(master_key_free) struct master_key *next = master_key_parse(buffer_view(&text));
    buffer_clear(&text);
    seal_in_first_layout(f, &text);
    assert_true(opens(f->key, BINDING, buffer_view(&text)));
    assert_false(opens(f->key, SLICE("secret:B"), buffer_view(&text)));
    buffer_printf(&text, "\"%.*s\"Sealed02isaname", SLICE_ARGS(buffer_view(&f->sealed)));

    SCOPED(buffer_release) struct buffer renewed = BUFFER_UP_TO(TEXT_MAX);
    const struct renewal renewal = {f->key, next, SLICE("other\nsecret:A")};
    assert_true(seal_renew_all(&renewal, buffer_view(&text), &renewed));
    struct slice rest = buffer_view(&renewed);
    for (int i = 0; i < 2; i++) {
        struct slice sealed = slice_cut(&rest, '"');
        assert_false(opens(f->key, BINDING, sealed));
        SCOPED(secret_free) struct secret *value = seal_open(next, BINDING, sealed);
        assert_non_null(value);
        assert_true(slice_equal(secret_expose(value), (struct slice){f->value, VALUE_SIZE}));
    }
    assert_true(slice_equal(rest, SLICE("Sealed02isaname")));
}

static void a_key_reads_the_same_however_it_was_saved(void **state)
{
    const struct fixture *f = *state;
    struct slice digits = slice_take(buffer_view(&f->key_text), 64);
    const char *const forms[][2] = {{"", ""}, {"\xef\xbb\xbf", "\r\n"}, {" ", " \n\n"}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(TEXT_MAX);
        buffer_printf(&text, "%s%.*s%s", forms[i][0], SLICE_ARGS(digits), forms[i][1]);
        SCOPED(master_key_free) struct master_key *key = master_key_parse(buffer_view(&text));
        assert_non_null(key);
        assert_true(opens(key, BINDING, buffer_view(&f->sealed)));
    }
    assert_null(master_key_parse(SLICE("")));
    assert_null(master_key_parse(slice_take(digits, 62)));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(values_of_every_size_come_back),
        TEST(a_value_never_seals_the_same_twice),
        TEST(another_key_or_binding_opens_nothing),
        TEST(any_changed_or_missing_byte_is_noticed),
        TEST(the_format_is_plain_aes_256_gcm),
        TEST(a_key_reads_the_same_however_it_was_saved),
        TEST(renewal_finds_values_of_both_layouts_and_leaves_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
