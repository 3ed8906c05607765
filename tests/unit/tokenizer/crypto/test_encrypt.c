#include <openssl/evp.h>
#include <openssl/rand.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/encrypt.h"
#include "tokenizer/secret.h"

enum {
    TEXT_MAX = 64 * 1024,
    VALUE_SIZE = 40
};

#define CONTEXT SLICE("secret:A")

struct fixture {
    struct buffer key_text, encrypted;
    struct master_key *key;
    char value[VALUE_SIZE];
};

static int set_up(void **state)
{
    static struct fixture f;
    f = (struct fixture){.key_text = BUFFER_UP_TO(TEXT_MAX), .encrypted = BUFFER_UP_TO(TEXT_MAX)};
    assert_true(master_key_generate(&f.key_text));
    f.key = master_key_parse(buffer_view(&f.key_text));
    assert_int_equal(RAND_bytes((unsigned char *)f.value, sizeof f.value), 1);
    assert_true(encrypt(f.key, CONTEXT, (struct slice){f.value, sizeof f.value}, &f.encrypted));
    *state = &f;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *f = *state;
    master_key_free(&f->key);
    buffer_release(&f->key_text);
    buffer_release(&f->encrypted);
    return 0;
}

static bool opens(const struct master_key *key, struct slice context, struct slice encrypted)
{
    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(TEXT_MAX);
    return decrypt(key, context, encrypted, &plain);
}

static void values_of_every_size_come_back(void **state)
{
    const struct fixture *f = *state;
    static char bytes[SECRET_LENGTH_MAX];
    assert_int_equal(RAND_bytes((unsigned char *)bytes, sizeof bytes), 1);
    const size_t sizes[] = {0, 1, 15, 16, 17, 1000, sizeof bytes};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        SCOPED(buffer_release) struct buffer encrypted = BUFFER_UP_TO(TEXT_MAX);
        SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(TEXT_MAX);
        assert_true(encrypt(f->key, CONTEXT, (struct slice){bytes, sizes[i]}, &encrypted));
        assert_true(decrypt(f->key, CONTEXT, buffer_view(&encrypted), &plain));
        assert_true(slice_equal(buffer_view(&plain), (struct slice){bytes, sizes[i]}));
    }
}

static void a_value_never_encrypts_the_same_twice(void **state)
{
    const struct fixture *f = *state;
    SCOPED(buffer_release) struct buffer again = BUFFER_UP_TO(TEXT_MAX);
    assert_true(encrypt(f->key, CONTEXT, (struct slice){f->value, sizeof f->value}, &again));
    assert_false(slice_equal(buffer_view(&again), buffer_view(&f->encrypted)));
}

static void another_key_or_context_opens_nothing(void **state)
{
    const struct fixture *f = *state;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(TEXT_MAX);
    assert_true(master_key_generate(&text));
    SCOPED(master_key_free) struct master_key *other = master_key_parse(buffer_view(&text));
    assert_true(opens(f->key, CONTEXT, buffer_view(&f->encrypted)));
    assert_false(opens(other, CONTEXT, buffer_view(&f->encrypted)));
    assert_false(opens(f->key, SLICE("secret:B"), buffer_view(&f->encrypted)));
    assert_false(opens(f->key, SLICE(""), buffer_view(&f->encrypted)));
}

static void any_changed_or_missing_byte_is_noticed(void **state)
{
    const struct fixture *f = *state;
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(TEXT_MAX);
    buffer_append(&raw, buffer_view(&f->encrypted));
    for (size_t i = 0; i < buffer_length(&raw); i++) {
        assert_false(opens(f->key, CONTEXT, slice_take(buffer_view(&raw), i)));
        buffer_bytes(&raw)[i] ^= 1;
        assert_false(opens(f->key, CONTEXT, buffer_view(&raw)));
        buffer_bytes(&raw)[i] ^= 1;
    }
    assert_true(opens(f->key, CONTEXT, buffer_view(&raw)));
}

/* Its layout is a mark, the context's digest, a nonce, the ciphertext of AES-256-GCM and the tag.
 */
static void a_value_of_format_3_opens_only_whole_and_in_its_place(void **state)
{
    const struct fixture *f = *state;
    unsigned char key[32];
    unsigned char raw[6 + 32 + 12 + VALUE_SIZE + 16] = "\x49\xe6\xa5\x79\xdd\x36";
    int size = 0;
    assert_true(hex_decode(key, sizeof key, slice_take(buffer_view(&f->key_text), 64)));
    assert_true(EVP_Digest(CONTEXT.data, CONTEXT.length, raw + 6, NULL, EVP_sha256(), NULL));
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    assert_true(EVP_EncryptInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, raw + 38));
    assert_true(EVP_EncryptUpdate(cipher, NULL, &size, raw, 38));
    assert_true(EVP_EncryptUpdate(cipher, raw + 50, &size, (const void *)f->value, VALUE_SIZE));
    assert_true(EVP_EncryptFinal_ex(cipher, key, &size));
    assert_true(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, 16, raw + 50 + VALUE_SIZE));
    EVP_CIPHER_CTX_free(cipher);

    for (size_t changed = 0; changed <= sizeof raw; changed++) {
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(TEXT_MAX);
        SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(TEXT_MAX);
        bool is_whole = changed == sizeof raw;
        raw[changed % sizeof raw] ^= !is_whole;
        base64_encode(&text, (struct slice){(const char *)raw, sizeof raw});
        raw[changed % sizeof raw] ^= !is_whole;
        assert_false(decrypt_format_3(f->key, SLICE("secret:B"), buffer_view(&text), &plain));
        assert_int_equal(decrypt_format_3(f->key, CONTEXT, buffer_view(&text), &plain), is_whole);
        assert_true(
            slice_equal(buffer_view(&plain), (struct slice){f->value, is_whole ? VALUE_SIZE : 0}));
    }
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
        assert_true(opens(key, CONTEXT, buffer_view(&f->encrypted)));
    }
    assert_null(master_key_parse(SLICE("")));
    assert_null(master_key_parse(slice_take(digits, 62)));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(values_of_every_size_come_back),
        TEST(a_value_never_encrypts_the_same_twice),
        TEST(another_key_or_context_opens_nothing),
        TEST(any_changed_or_missing_byte_is_noticed),
        TEST(a_value_of_format_3_opens_only_whole_and_in_its_place),
        TEST(a_key_reads_the_same_however_it_was_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
